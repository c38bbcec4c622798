package dashboard

import (
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// TestDashboard shares one fleet and one tab. Each subtest makes its own tasks.
func TestDashboard(t *testing.T) {
	f := startFleet(t)
	b := startBrowser(t, f.url)
	signIn(b, apitest.AdminToken)
	b.see("main", "No tasks yet")

	b.run("OOM and resume", f.testResume)
	b.run("snapshots", f.testSnapshots)
	b.run("cancel and retry", f.testCancelAndRetry)
	b.run("text stays text", f.testText)
	b.run("much output", f.testMuchOutput)
	b.run("list", f.testList)
	b.run("outage", f.testOutage)
	b.run("silence", f.testSilence)
	b.run("times", f.testTimes)
	b.run("cancelling", f.testCancelling)
	b.run("correct", f.testCorrect)
	b.run("memory of a retry", f.testRetryMemory)
	b.run("links of advice", f.testAdviceLinks)
	b.run("files", f.testFiles)
	b.run("downloads", f.testDownloads)
	b.run("cut download", f.testCutDownload)
	b.run("filter", f.testFilter)
	b.run("runners", f.testRunners)
	b.run("sandboxes", f.testSandboxes)
	b.run("lost sandbox", f.testLostSandbox)
	b.run("settings", f.testSettings)
	b.run("images", f.testImages)
	b.run("secrets", f.testSecrets)
	b.run("traffic", f.testTraffic)
	b.run("workflow", f.testWorkflow)
	b.run("order and webhook", f.testOrder)
	b.run("schedules", f.testSchedules)
	b.run("pages", f.testPaging)
	b.run("long names", f.testLongNames)
	b.run("ten pages", f.testManyPages)
	b.run("bad addresses", testBadAddresses)
	b.run("themes", testThemes)
	b.run("tokens", f.testTokens)
	b.navigate(f.openURL)
	b.run("downloads with no token", f.testDownloads)
	b.run("restart with tokens", f.testRestartWithTokens)
	b.run("ports", testPorts)
}

func signIn(b browser, token string) {
	b.await("token", "document.activeElement.name")
	b.press(token + enter)
}

func (f *fleet) testRunners(b browser) {
	f.submit(b, schemas.Task{ID: "resident", Memory: schemas.GiB, MaxMemory: 2 * schemas.GiB}, nil)
	b.open("#/runners")
	b.see("[data-key=host-a]", `host-a.*sim.*ready.*default.*1 / 8\s+1 GiB / 4 GiB.*none.*have no snapshots`)
	b.photograph("runners")
	must(f.Cancel(b.Context(), "resident"))
}

func testBadAddresses(b browser) {
	for page, want := range map[string]string{
		"#/tasks/gone":         `^gone.*no such task`,
		"#/tasks/%zz%2F..":     `^%zz/\.\..*no such task`,
		"#/sandboxes/gone":     `^gone.*sandbox.*"gone"`,
		"#/tasks?state=asleep": "state: expected value to be one of",
		"#/constructor":        "No such page",
	} {
		b.open(page)
		b.see("main", want)
	}
}

func testThemes(b browser) {
	const background, light, dark = "getComputedStyle(document.body).backgroundColor", `rgb\(2\d\d,`, `rgb\(\d\d,`
	b.await(dark, background) // as the browser prefers
	b.click(".top", "Theme: auto")
	b.reload()
	b.await(light, background)
	b.click(".top", "Theme: light")
	b.await(dark, background)
	b.click(".top", "Theme: dark")
}
