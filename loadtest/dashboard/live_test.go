package dashboard

import (
	"fmt"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

const outage = "#outage"

func (f *fleet) testOutage(b browser) {
	hold := make(gate)
	f.submit(b, schemas.Task{ID: "patient"}, func(g *sim.Guest) int {
		say(g, "before\n")
		hold.wait(g)
		say(g, "after\n")
		return 0
	})
	b.open("#/tasks/patient")
	b.see(".log", "before")
	mend := f.intercept(b, "/v1/", hangUp)
	b.see("body", "Not live: the server does not answer.*before")
	close(hold)
	mend()
	b.see(".log", "^attempt 1\nbefore\nafter$")
	b.see("[role=status]", "succeeded")
	b.see(outage, "^$")
}

// testSilence leaves only the output unanswered, as when NATS hangs and Redis does not.
func (f *fleet) testSilence(b browser) {
	f.submit(b, schemas.Task{ID: "silent", Queue: "played"}, nil)
	attempt := f.play(b, "silent")
	b.open("#/tasks/silent")
	b.see("[role=status]", "running")
	mend := f.intercept(b, "/v1/tasks/silent/logs", hang)
	attempt.Write(schemas.Stdout, "unseen\n")
	b.see(outage, "^Not live: the server does not answer")
	attempt.Progress(1, 2, "halfway")
	b.see(outage+", .tiles", "^Not live.*halfway")
	mend()
	b.see(outage+", .log", `^\|attempt 1\nunseen$`)
}

// testManyPages has more pages than a browser has connections to one server.
func (f *fleet) testManyPages(b browser) {
	skipUnlessLarge(b.T)
	b.Cleanup(b.activate)
	pages, attempts := make([]browser, 10), make([]*apitest.Attempt, 10)
	for i := range pages {
		id := fmt.Sprint("side-", i)
		f.submit(b, schemas.Task{ID: id, Queue: "played"}, nil)
		attempts[i], pages[i] = f.play(b, id), b.newWindow()
		pages[i].navigate(f.openURL + "/#/tasks/" + id)
		pages[i].see("[role=status]", "running")
	}
	for i, attempt := range attempts {
		attempt.Write(schemas.Stdout, fmt.Sprint("news for ", i))
		attempt.Warn("a warning")
	}
	for i, page := range pages {
		page.await("^visible$", "document.visibilityState")
		page.see("[aria-label=Warnings], .log", fmt.Sprint("a warning.*news for ", i))
	}
	last := pages[9]
	last.click("main", "Cancel")
	last.click("dialog", "Cancel the task")
	last.see("[role=status]", "cancelling")
}

func (f *fleet) testCancelling(b browser) {
	hold := make(gate)
	f.submit(b, schemas.Task{ID: "deaf", StopGracePeriod: new(schemas.Duration(10 * time.Minute))}, func(g *sim.Guest) int {
		say(g, "ignoring SIGTERM\n")
		select {
		case <-hold:
		case <-g.Context().Done():
		}
		return 0
	})
	b.open("#/tasks/deaf")
	b.see(".log", "ignoring")
	b.choose("main", "Cancel")
	b.choose("dialog", "Cancel the task")
	b.see(".heading, .advice", `^deaf\s+cancelling\s*\|being cancelled`)
	b.photograph("cancelling")
	b.press("t")
	b.see("[data-key=deaf] .badge", "^cancelling$")
	close(hold)
	b.see("[data-key=deaf] .badge", "^cancelled$")
}

// testTimes moves the page's clock while no answer can set it right.
func (f *fleet) testTimes(b browser) {
	f.submit(b, schemas.Task{ID: "aging", Queue: "unserved"}, nil)
	b.open("#/tasks/aging")
	b.see(".tiles time", `just now|\ds ago`)
	mend := f.intercept(b, "/v1/", hangUp)
	b.see(outage, "Not live.*This page is from ")
	b.eval("Date.now = (real => () => real() + 3 * 3600e3)(Date.now)")
	b.see(".tiles time", "^3h ago$")
	mend()
	b.reload()
}

func (f *fleet) testTokens(b browser) {
	f.submit(b, schemas.Task{ID: "hers", Owner: "alice", Queue: "unserved"}, nil)
	f.submit(b, schemas.Task{ID: "his", Owner: "bob", Queue: "unserved"}, nil)
	b.see("#caller", "^Signed in as an administrator$")
	b.choose(".top", "Sign out")
	b.see("#caller", "^$")
	b.open("#/tasks/his")
	b.reload()
	for _, wrong := range []string{"not-in-the-token-file", "naïve"} {
		signIn(b, wrong)
		b.see("[role=alert]", "does not know that token")
	}
	b.photograph("sign-in")
	b.reload()
	signIn(b, " "+apitest.AliceToken+" ")
	b.see("main", "^his.*no such task")
	b.open("#/tasks")
	b.see("#caller, a.row", `^Signed in as alice\|hers$`)
	b.await("^false$", "[location.href, document.cookie, JSON.stringify(localStorage)].join().includes(%s)", apitest.AliceToken)
	b.press("i")
	b.choose("main", "Name an image")
	b.see("dialog label", `^Name\|Image$`) // and no owner to choose
	b.press(escape)
}

// testRestartWithTokens begins on the server that has none.
func (f *fleet) testRestartWithTokens(b browser) {
	b.navigate(f.openURL + "/#/tasks/hers")
	b.see("#caller, [role=status]", `^\|?queued$`)
	mend := f.intercept(b, "/v1/", hangUp)
	b.see(outage, "Not live")
	mend()
	f.intercept(b, "/v1/", func(<-chan struct{}) handler { return f.guarded })
	b.see(outage+", h1", `^\|Sign in$`)
	signIn(b, apitest.AliceToken)
	b.see("#caller, [role=status]", `^Signed in as alice\|queued$`)
}
