package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

// leak reads ten pages and holds on to 20 MiB for each. It waits at the gate after the third.
func (c gate) leak(g *sim.Guest) int {
	done, _ := strconv.Atoi(string(g.State)) // none is 0
	for page, held := done+1, int64(20<<20); page <= 10; page, held = page+1, held+20<<20 {
		g.Allocate(held)
		g.WriteFile(fmt.Sprintf("pages/%d.txt", page), fmt.Appendf(nil, "text of page %d", page))
		say(g, fmt.Sprintf("read page %d\n", page))
		g.Progress(int64(page), 10, fmt.Sprint("page ", page))
		check(g.Checkpoint(fmt.Append(nil, page)))
		if g.Sleep(60 * time.Millisecond); page == 3 {
			c.wait(g)
		}
	}
	check(g.Result([]byte(`{"pages": 10, "id": 12345678901234567890}`)))
	return 0
}

func (f *fleet) testResume(b browser) {
	hold := make(gate)
	f.submit(b, schemas.Task{ID: "leaky", Memory: 32 * schemas.MiB, MaxMemory: 128 * schemas.MiB}, hold.leak)
	b.open("#/tasks/leaky")
	b.see(".tiles", "3 / 10.*page 3")
	b.see(".log", "read page 3$")
	b.await("true", "!!document.querySelector('.chart .held')")
	b.see(".tiles", "Memory limit.128 MiB.32 MiB to 128 MiB")
	b.eval("document.querySelector('.chart[tabindex=\"0\"]').focus()")
	b.press(arrowLeft)
	b.see(".readout", "60 MiB of 128 MiB · checkpoint 3")
	b.press("\t")
	b.await("false", "!!document.querySelector('.readout')")
	b.point(1200, 400)
	b.see(".readout", "60 MiB of 128 MiB · checkpoint 3")

	close(hold)
	b.see("[role=status]", "succeeded")
	b.see("[aria-label=Attempts] tbody tr", `^1\sout of memory\sa fresh start\s128 MiB of 128 MiB.*\|2\ssucceeded\scheckpoint 6\s80 MiB of 128 MiB`)
	b.see(".log", "^attempt 1\nread page 1\n.*read page 6\nattempt 2\nread page 7\n.*read page 10$")
	b.see("[aria-label=Result] pre", `"id": 12345678901234567890\n`)
	b.see("[aria-label='Checkpoint state'] pre", "^10$")
	b.await("^10 1 2$", `[document.querySelector('.chart .checkpoint').getAttribute('d').split('M').length - 1,
		...['.kill', '.held'].map(part => document.querySelectorAll('.chart ' + part).length)].join(' ')`)
	// The first attempt's memory reaches its limit; the second's 80 MiB stays below its own.
	// The first limit rises through three quarters of its height, and the second is flat.
	b.await(`^1.00,0.75,0.6[23],0.00$`, `[...document.querySelectorAll('.chart .attempt')].map(attempt => {
		const [held, limit] = ['.held', '.limit'].map(part => attempt.querySelector(part).getBBox())
		return [held, limit].map(part => (part.height / (held.y + held.height - limit.y)).toFixed(2)) })`)
	b.photograph("task")

	b.click(".files", "pages/")
	b.click(".files", "10.txt")
	b.see(".files pre", "^text of page 10$")
	b.click(".files", "Download")
	b.downloaded("10.txt", "text of page 10")

	b.resize(390, 800)
	b.await("^390$", "innerWidth + "+overflowing)
	b.photograph("phone")
	b.resize(1280, 900)
}

// testSnapshots plays the runner, on a queue that the real one does not serve.
func (f *fleet) testSnapshots(b browser) {
	f.submit(b, schemas.Task{ID: "moved", Queue: "played"}, nil)
	server := &apitest.Server{Backend: f.backend}
	first := server.Claim(b, "moved")
	first.Write(schemas.Stdout, "one\n")
	first.Snapshot()
	first.End(schemas.OutcomeSuspended, -1, "no room")
	second := server.Claim(b, "moved")
	second.Write(schemas.Stdout, "two\n")
	second.End(schemas.OutcomeLost, -1, "its runner died")
	third := server.Claim(b, "moved")
	third.Repeat(4)
	third.Write(schemas.Stdout, "two\n")
	third.Snapshot()
	third.End(schemas.OutcomeDrained, -1, "its runner was stopped")
	fourth := server.Claim(b, "moved")
	fourth.FallBack("is damaged")
	fourth.Succeed("")

	b.open("#/tasks/moved")
	b.see(".tiles", `Snapshots.2\n[^\n]*, \d+ B`)
	b.see(".facts", "Snapshots.every 1m")
	b.see("[aria-label=Attempts] tbody tr", `^1\ssuspended\s+a fresh start.*\|2\slost\s+snapshot 1.*\|4\ssucceeded\s+a fresh start\s+snapshot 2 is damaged`)
	b.see(".log", "^attempt 1\none\nattempt 2\ntwo\nattempt 3\nback at a snapshot: this may repeat the last 4 bytes\ntwo$")
	b.await("^M.*zM.*z$", "document.querySelector('.chart .snapshot').getAttribute('d')")
	b.photograph("snapshots")
}

func (f *fleet) testCancelAndRetry(b browser) {
	f.submit(b, schemas.Task{ID: "restless"}, func(g *sim.Guest) int {
		say(g, fmt.Sprintf("I have %v\n", schemas.Size(g.Memory)))
		if g.State != nil {
			return 0
		}
		check(g.Checkpoint([]byte("half")))
		return gate(nil).wait(g)
	})
	b.open("#/tasks/restless")
	b.see("[aria-label='Checkpoint state'] pre", "half")
	b.press("\t\t" + enter)
	b.see("dialog", "Cancel restless")
	b.press("\t" + enter)
	b.see("[role=status]", "cancelled")

	b.click("main", "Retry")
	b.see("dialog", "continues from checkpoint 1")
	b.press("1" + enter)
	b.see("dialog [role=alert]", "^memory: .*has no unit")
	b.photograph("retry")
	b.press("GiB" + enter)
	b.see("[role=status]", "succeeded")
	b.see(".log", "^attempt 1\nI have 512 MiB\nattempt 2\nI have 1 GiB$")

	check(f.Remove(b.Context(), "restless"))
	b.see("main", "no such task")
	f.submit(b, schemas.Task{ID: "restless"}, func(g *sim.Guest) int {
		say(g, "a namesake\n")
		return 3
	})
	b.see(".log", "^attempt 1\na namesake$")
}

func (f *fleet) testText(b browser) {
	const markup = `<img src=x onerror="document.title=1"><b>&amp;"'`
	const name = markup + " 100% #?.html"
	literal := regexp.QuoteMeta(markup)
	f.submit(b, schemas.Task{ID: "markup", Command: []string{markup}, Tags: map[string]string{"note": markup}}, func(g *sim.Guest) int {
		g.Progress(1, 0, markup)
		g.ChildOOM()
		say(g, markup+"\n\x1b[31mred\x1b[0m\r\n10%\r100%\n\xe2\x82")
		g.Sleep(300 * time.Millisecond) // so that the character is cut in two
		say(g, "\xac\n")
		g.WriteFile(name, []byte(markup))
		g.WriteFile("raw", []byte{0, 0xff})
		check(g.Checkpoint([]byte(markup)))
		check(g.Result(must(json.Marshal(markup[:10]))))
		return 0
	})
	const strays = "document.querySelectorAll('main :is(img, b)').length"
	b.open("#/tasks")
	b.see("[data-key=markup]", "succeeded.*"+literal+".*note="+literal)
	b.await("^0$", strays)
	b.click("main", "markup")
	b.see(".log", literal+"\nred\n100%\n€$")
	b.see(".tiles", literal)
	b.see("[aria-label='Checkpoint state'] pre", literal)
	b.see("[aria-label=Result] pre", `^"<img src=x"$`)
	b.see("[aria-label=Warnings]", "a process ran out of memory")
	b.click(".files", "raw")
	b.see(".files", "not text")
	b.click(".files", "workspace")
	b.click(".files", name)
	b.see(".files pre", literal)
	b.await("^0$", strays)
}

func (f *fleet) testMuchOutput(b browser) {
	f.submit(b, schemas.Task{ID: "chatty"}, func(g *sim.Guest) int {
		var text strings.Builder
		for line := range 50_000 {
			fmt.Fprintln(&text, "line", line+1)
		}
		say(g, text.String())
		g.WriteFile("all", []byte(text.String()))
		return 0
	})
	b.open("#/tasks/chatty")
	b.see(".log > :is(:first-child, :last-child)", `^line 48001\|line 50000$`)
	b.await("^true$", "(log => log.scrollTop > 0 && log.scrollHeight - log.scrollTop - log.clientHeight < 2)(document.querySelector('.log'))")
	b.click(".files", "all")
	b.see(".files .empty", "only the first 64 KiB")

	_, _, err := f.backend.Queue.OutputLog.Trim(context.Background(), "chatty", 0, queue.NoLimit)
	check(err)
	b.open("#/tasks")
	b.open("#/tasks/chatty")
	b.see("[aria-label=Output] .notice", "^538,894 bytes of output are no longer kept")
}
