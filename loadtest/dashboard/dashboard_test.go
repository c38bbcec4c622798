package dashboard

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

// TestDashboard shares one fleet and one tab. Each subtest makes its own tasks.
func TestDashboard(t *testing.T) {
	f := startFleet(t)
	b := startBrowser(t, f.server.URL)
	b.do(chromedp.Navigate(b.url))
	signIn(b, apitest.AdminToken)
	b.see("main", "No tasks yet")

	b.run("OOM and resume", f.testResume)
	b.run("snapshots", f.testSnapshots)
	b.run("cancel and retry", f.testCancelAndRetry)
	b.run("text stays text", f.testText)
	b.run("much output", f.testMuchOutput)
	b.run("outage", f.testOutage)
	b.run("list", f.testList)
	b.run("runners", f.testRunners)
	b.run("sandboxes", f.testSandboxes)
	b.run("settings", f.testSettings)
	b.run("images", f.testImages)
	b.run("secrets", f.testSecrets)
	b.run("traffic", f.testTraffic)
	b.run("workflow", f.testWorkflow)
	b.run("order and webhook", f.testOrder)
	b.run("schedules", f.testSchedules)
	b.run("pages", f.testPaging)
	b.run("bad addresses", testBadAddresses)
	b.run("themes", testThemes)
	b.run("tokens", f.testTokens)
	b.run("no tokens", f.testOpenServer)
	b.run("ports", testPorts)
}

func signIn(b browser, token string) {
	b.await("token", "document.activeElement.name")
	b.press(token + kb.Enter)
}

// testList uses the keyboard alone.
func (f *fleet) testList(b browser) {
	step := make(gate)
	f.submit(b, schemas.Task{ID: "crawl", Tags: map[string]string{"team": "r&d =+"}}, func(g *sim.Guest) int {
		g.Progress(3, 10, "site 3")
		step.wait(g)
		g.Progress(7, 10, "site 7")
		return step.wait(g)
	})
	defer close(step)
	f.submit(b, schemas.Task{ID: "huge", Memory: 8 * schemas.GiB, Owner: "bob"}, nil)
	b.press("t")
	b.see("[data-key=huge]", "queued.*needs 8 GiB; the largest runner on queue default has 4 GiB")
	b.see("[data-key=crawl]", "running.*3 / 10.*site 3")
	b.photograph("tasks")

	b.press("jjjk")
	step <- struct{}{}
	b.await("^0.7$", "document.querySelector('[data-key=crawl] progress').position")
	b.await("^crawl$", "document.activeElement.textContent") // the update has left the focus alone

	b.shortcut("/")
	b.press("team=r&d =+" + kb.Enter)
	b.see("a.row", "^crawl$")
	b.press("owner:bob" + kb.Enter)
	b.see("main", "No tasks match")
	b.click(".toolbar", "team=r&d =+ ×")
	b.see("a.row", "^huge$")
	b.click(".toolbar", "owner:bob ×")
	b.click(".toolbar", "running")
	b.see("a.row", "^crawl$")
	b.press("j" + kb.Enter)
	b.see("h1", "^crawl$")
	b.press("t")
	b.see("h1", "^Tasks$")
	b.shortcut("/")
	b.press("huge" + kb.Enter)
	b.see("main", "^huge.*queued.*needs 8 GiB")
	b.photograph("queued")
}

func (f *fleet) testPaging(b browser) {
	for i := range 52 {
		f.submit(b, schemas.Task{ID: fmt.Sprint("batch-", i), Queue: "unserved", Tags: map[string]string{"batch": "1"}}, nil)
	}
	b.open("#/tasks?tag=batch%3D1")
	b.see("a.row", `^batch-51\|.*\|batch-2$`)
	b.click(".pager", "Older →")
	b.see("a.row", `^batch-1\|batch-0$`)
	b.click(".pager", "← Newest")
	b.see("a.row", `^batch-51\|`)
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
	b.prefer("light")
	b.await(light, background)
	b.prefer("dark")
	b.await(dark, background)
	b.click(".top", "Theme: auto")
	b.do(chromedp.Reload())
	b.await(light, background)
	b.click(".top", "Theme: light")
	b.click(".top", "Theme: dark")
}

func (f *fleet) testTokens(b browser) {
	f.submit(b, schemas.Task{ID: "hers", Owner: "alice", Queue: "unserved"}, nil)
	f.submit(b, schemas.Task{ID: "his", Owner: "bob", Queue: "unserved"}, nil)
	b.click(".top", "Sign out")
	b.open("#/tasks/his")
	b.do(chromedp.Reload())
	for _, wrong := range []string{"not-in-the-token-file", "naïve"} {
		signIn(b, wrong)
		b.see("[role=alert]", "does not know that token")
	}
	b.photograph("sign-in")
	b.do(chromedp.Reload())
	signIn(b, " "+apitest.AliceToken+" ")
	b.see("main", "^his.*no such task")
	b.open("#/tasks")
	b.see("a.row", "^hers$")
	b.await("^false$", "[location.href, document.cookie, JSON.stringify(localStorage)].join().includes(%s)", apitest.AliceToken)
}

func (f *fleet) testOpenServer(b browser) {
	f.submit(b, schemas.Task{ID: "open"}, func(g *sim.Guest) int {
		say(g, "no token needed\n")
		return gate(nil).wait(g)
	})
	b.do(chromedp.Navigate(apitest.Serve(b, api.New(f.service, api.Config{})) + "/#/tasks/open"))
	b.see(".log", "no token needed")
	b.click("[aria-label=Output]", "Download")
	if got := b.downloaded("open.log"); got != "no token needed\n" {
		b.Errorf("downloaded %q", got)
	}
	b.click("main", "Cancel")
	b.click("dialog", "Cancel the task")
	b.see("[role=status]", "cancelled")
}
