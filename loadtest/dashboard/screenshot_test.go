package dashboard

import (
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// hoarder keeps 20 MiB for each of thirty pages, in a dd whose output nobody reads.
const hoarder = `
for page in $(seq $(($(cat /run/rekindle/state 2>/dev/null || echo 0) + 1)) 30); do
	dd if=/dev/zero bs=20M count=1 | sleep 1h &
	sleep 0.5
	echo "read page $page" | tee -a report.txt
	rekindle progress $page 30 "page $page"
	[ $((page % 5)) != 0 ] || rekindle checkpoint $page
done
rekindle result '{"pages": 30, "report": "report.txt"}'`

// TestRealVMs follows a task through growth, a drain and an OOM kill, and opens its files
// in a sandbox. The top of its picture "story-light" is docs/dashboard.png.
func TestRealVMs(t *testing.T) {
	skipUnlessLarge(t)
	const id = "market-report-42"
	dir := t.TempDir()
	first := rig.Dev(t, dir, "--name", "host-a")
	api := first.Client(t)
	must(api.Submit(t.Context(), schemas.Task{
		ID: id, Image: "oci:" + imagetest.Layout(t, rig.Busybox(t)), Command: []string{"sh", "read.sh"},
		Files:  map[string]schemas.File{"read.sh": {Text: hoarder}},
		Memory: 128 * schemas.MiB, SnapshotEvery: schemas.Interval(3 * time.Second),
	}))
	for event, err := range api.Events(t.Context(), id) {
		if check(err); event.Done != nil && *event.Done >= 9 {
			break
		}
	}
	first.Stop(t)
	second := rig.Dev(t, dir, "--name", "host-b")
	api = second.Client(t)
	must(api.Wait(t.Context(), id))

	b := startBrowser(t, second.URL+"/#/tasks/"+id)
	b.see("[aria-label=Attempts] tbody tr", `^1\sdrained.*\|2\sout of memory\ssnapshot.*\|3\ssucceeded\scheckpoint`)
	b.await("^true,true,true$", "[...document.querySelectorAll('.chart .held')].map(line => line.getAttribute('d').split('V').length > 5)")
	b.see(".files", "report.txt")
	b.see(".log", "read page 30")
	b.photograph("story")

	must(api.CreateSandbox(rig.Context(t), schemas.SandboxSpec{ID: "debug", FromTask: id}))
	b.open("#/sandboxes/debug")
	b.click("main", "Look inside")
	b.click(".files", "report.txt")
	b.see(".files pre", "read page 30")
	b.photograph("story-sandbox")
}
