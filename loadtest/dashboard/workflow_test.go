package dashboard

import (
	"reflect"
	"regexp"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/schemas"
)

const guestMarkup = `<img src=x onerror=alert(1)><b>`

// loseAnswer makes the next POST reach the server, and then fail as a broken connection would.
const loseAnswer = `(real => window.fetch = async (path, options) => {
	const response = await real(path, options);
	if (options.method !== "POST") return response;
	window.fetch = real;
	throw new TypeError("lost");
})(fetch)`

// play claims a task of a queue that no runner serves.
func (f *fleet) play(b browser, id string) *apitest.Attempt {
	return (&apitest.Server{Backend: f.backend}).Claim(b, id)
}

func (f *fleet) testWorkflow(b browser) {
	const waits, children = "[aria-label='Waits for']", "[aria-label=Children]"
	f.submit(b, schemas.Task{ID: "planner", Queue: "played"}, nil)
	planner := f.play(b, "planner")
	planner.Write(schemas.Stdout, "planning\n")
	first := planner.Spawn("a", `{"concurrency": {"key": "`+guestMarkup+`"}, "tags": {"site": "`+guestMarkup+`"}}`)
	second := planner.Spawn("b", "{}")
	planner.Suspend(schemas.Wait{Tasks: []string{first, second}}, schemas.Wait{Signal: "approve", Until: time.Now().Add(49 * time.Hour)})

	b.open("#/tasks")
	b.click(".toolbar", "waiting")
	b.see("tbody tr:has(.badge.calm)", "^planner[^|]*waiting for task[^|]*$")
	b.click("main", "planner")
	b.see(waits, first+`\s*`+second+`.*approve.*or the time.*in 2d`)
	b.see(children+" a.row", "^"+second+`\|`+first+"$")
	b.await("^1$", "document.querySelectorAll('.chart .wait.calm').length")
	b.photograph("waiting")
	b.click(children, "List all →")
	b.see(".toolbar .chip, a.row", `^parent:planner ×\|`+second+`\|`+first+"$")
	b.click("main", first)
	b.see("[aria-label=Spec]", "1 at once with the key "+regexp.QuoteMeta(guestMarkup))
	b.await("^0$", "document.querySelectorAll('main :is(img, b)').length")
	b.click(".heading", "planner")
	f.play(b, first).Succeed("")
	b.see(children+" .badge", `^queued\|succeeded$`)
	b.see(waits+" a", "^"+second+"$")

	b.click(waits, "Send it")
	b.press("yes")
	b.click("dialog", "Send the signal")
	b.await("^This is not JSON", "document.activeElement.validationMessage")
	b.press(strings.Repeat(backspace, 3) + `{"n": 1180591620717411303425}`)
	b.eval(loseAnswer)
	b.click("dialog", "Send the signal")
	b.see("dialog [role=alert]", "does not answer")
	b.photograph("signal")
	b.click("dialog", "Send the signal")
	b.see("dialog", "^$")

	planner = f.play(b, "planner")
	if got := planner.Signals("approve"); got != `[{"n":1180591620717411303425}]` {
		b.Errorf("the task has the signals %s", got)
	}
	planner.Write(schemas.Stdout, "approved\n")
	b.see(".log", "planning.*approved")
	planner.Suspend(schemas.Wait{Signal: "publish"})
	b.see(waits, "publish")
	b.click("main", "Cancel")
	b.click("dialog", "Cancel the task")
	b.see("[role=status], "+children+" .badge", `^cancelled\|cancelled\|succeeded$`)
}

func (f *fleet) testOrder(b browser) {
	f.submit(b, schemas.Task{ID: "earlier", Queue: "unserved"}, nil)
	f.submit(b, schemas.Task{
		ID: "later", Queue: "unserved", Priority: -7, After: []string{"earlier"}, StartAt: time.Now().Add(73 * time.Hour),
		Concurrency: schemas.Concurrency{Key: "customer-42", Limit: 2}, Webhook: "https://hooks.invalid/a",
	}, nil)
	b.open("#/tasks/later")
	b.see("[aria-label=Spec]", `Priority\s-7\sStart at.*in 3d.*After\s+earlier\s+Concurrency\s2 at once with the key customer-42\sWebhook\shttps://hooks.invalid/a`)
	b.see("[aria-label='Waits for'] a", "^earlier$")

	// This server sends no webhooks, so the test records the try.
	must(f.Cancel(b.Context(), "later"))
	try := must(f.backend.Ledger.LeaseTries(b.Context(), nil))[0]
	check(f.backend.Ledger.RecordTry(b.Context(), try, schemas.DeliveryTry{Time: time.Now(), Error: guestMarkup}))
	b.see("[aria-label='Webhook deliveries'] tbody", `task.cancelled.*pending\s1\s`+regexp.QuoteMeta(guestMarkup))
	b.photograph("webhook")
}

func (f *fleet) testSchedules(b browser) {
	const row, task = "[data-key='bob/digest']", `{"image": "alpine", "queue": "unserved", "input": 1180591620717411303425}`
	act := func(verb string) {
		b.choose(row, verb)
		b.choose("dialog", verb+" the schedule")
	}
	b.press("c")
	b.see("main", "No schedules yet")
	b.choose("main", "New schedule")
	b.eval("document.querySelector('textarea').value = %s", task)
	b.press("digest\tbob\t@yearly\tEurope/Berli" + enter)
	b.see("dialog [role=alert]", "^timezone: ")
	b.photograph("schedule-new")
	b.press("n" + enter)
	b.see(row, `digest.*bob.*@yearly\sEurope/Berlin\s+in \d`)

	act("Pause")
	b.see(row, "paused")
	before := must(f.Schedule(b.Context(), "bob", "digest"))
	b.choose(row, "Edit")
	b.eval("document.querySelector('[name=cron]').value = '0 0 29 2 *'")
	b.choose("dialog", "Save")
	b.see(row, "0 0 29 2.*paused")
	if after := must(f.Schedule(b.Context(), "bob", "digest")); !reflect.DeepEqual(after.Task, before.Task) || string(after.Task.Input) != "1180591620717411303425" {
		b.Errorf("the task was %+v, and is %+v", before.Task, after.Task)
	}
	act("Resume")
	b.see(row, `in \d`)

	act("Run")
	b.see("h1", "^digest-")
	b.press("c")
	act("Run")
	b.see("dialog [role=alert]", "not ended")
	b.choose("dialog", "Back")
	b.photograph("schedules")
	b.choose(row, "digest")
	b.see("a.row", "^digest-[^|]*$")
	b.press("c")
	act("Delete")
	b.see("main", "No schedules yet")
}
