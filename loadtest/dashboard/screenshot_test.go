package dashboard

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/rekindle-vm/rekindle/jobs/research/trial"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// TestRealOOM follows the demo's greedy task through real VMs, and opens its files in a sandbox.
func TestRealOOM(t *testing.T) {
	if os.Getenv("REKINDLE_TEST_LARGE") == "" {
		t.Skip("it repeats the demo in real VMs: run `make screenshots`")
	}
	job := must(trial.NewJob("oci:" + filepath.Join(vmtest.DataDir(t), "research")))
	defer func() { check(job.Close()) }()
	flags := []string{"--name", "host-a", "--templates", "off"}
	for _, address := range job.AllowNet() {
		flags = append(flags, "--allow-net", address)
	}
	dev := rig.Dev(t, t.TempDir(), flags...)
	api, task := dev.Client(t), job.Tasks()[0]
	task.ID = "market-report-42"
	must(api.Submit(t.Context(), task))
	must(api.Wait(t.Context(), task.ID))

	b := startBrowser(t, dev.URL)
	b.do(chromedp.Navigate(b.url + "/#/tasks/" + task.ID))
	b.see("[aria-label=Attempts] tbody tr", `^1\sout of memory.*\|2\sout of memory\scheckpoint.*\|3\ssucceeded\scheckpoint`)
	b.await("^true,true,true$", "[...document.querySelectorAll('.chart .held')].map(line => line.getAttribute('d').split('V').length > 5)")
	b.see(".files", "report.md")
	b.see(".log", "attempt 3")
	b.photograph("oom")

	must(api.CreateSandbox(rig.Context(t), schemas.SandboxSpec{ID: "debug", FromTask: task.ID}))
	b.open("#/sandboxes/debug")
	b.click("main", "Look inside")
	b.click(".files", "report.json")
	b.see(".files pre", `"summary"`)
	b.photograph("oom-sandbox")
}
