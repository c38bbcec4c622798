package dashboard

import (
	"fmt"
	"regexp"

	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

const outlook = "dialog [role=status]"

// seeAdvice waits for a task's page to give a cause, and checks that its words are the API's.
func (f *fleet) seeAdvice(b browser, id, cause string) {
	b.Helper()
	b.open("#/tasks/" + id)
	b.see(".advice", cause)
	status := must(f.Status(b.Context(), id))
	b.see(".advice p", "^"+regexp.QuoteMeta(status.Message+"\n"+status.Advice.Text)+"$")
}

// testCorrect uses the keyboard alone. The field at fault has the focus, and typing replaces its value.
func (f *fleet) testCorrect(b browser) {
	for _, c := range []struct {
		spec               schemas.Task
		cause, verb, typed string
	}{
		{schemas.Task{ID: "greedy", Memory: 900 * schemas.GiB}, "needs 900 GiB", "Correct", "1GiB"},
		{schemas.Task{ID: "astray", Queue: "gpu"}, "no runner serves queue gpu", "Correct", "default"},
		{schemas.Task{ID: "misspelt", Image: f.image + "x"}, "image", "Retry", f.image},
	} {
		f.submit(b, c.spec, func(*sim.Guest) int { return 0 })
		f.seeAdvice(b, c.spec.ID, c.cause)
		b.photograph("advice-" + c.spec.ID)
		b.choose(".advice", c.verb)
		b.photograph("correct-" + c.spec.ID)
		b.press(c.typed + enter)
		b.see("[role=status]", "^succeeded$")
	}
}

func (f *fleet) testRetryMemory(b browser) {
	f.submit(b, schemas.Task{ID: "hungry", Memory: 64 * schemas.MiB, MaxMemory: 128 * schemas.MiB}, func(g *sim.Guest) int {
		say(g, fmt.Sprintf("I have %v\n", schemas.Size(g.Memory)))
		g.Allocate(200 << 20)
		return 0
	})
	f.seeAdvice(b, "hungry", "128 MiB.*Retry$")
	b.choose(".advice", "Retry")
	b.see(outlook, `^It will start with 256 MiB.*It ran out of memory at 128 MiB\.$`)
	b.photograph("retry-memory")
	b.press("128m")
	b.see(outlook, "^It will start with 128 MiB, and cannot grow")
	b.press("\t96m")
	b.see(outlook, "^It will start with 96 MiB, and can grow to 128 MiB")
	b.press(escape)

	b.choose(".advice", "Retry")
	b.press("1GiB")
	b.see(outlook, "^It will start with 256 MiB, and can grow to 1 GiB")
	b.press(enter)
	b.see("[role=status]", "^succeeded$")
	b.see(".log", "I have 256 MiB$")
}

// testAdviceLinks follows advice that leads to another page.
func (f *fleet) testAdviceLinks(b browser) {
	f.submit(b, schemas.Task{ID: "blocker", Queue: "unserved"}, nil)
	f.submit(b, schemas.Task{ID: "blocked", After: []string{"blocker"}}, nil)
	f.seeAdvice(b, "blocked", "blocker")
	b.choose(".advice", "Open blocker")
	b.see("h1", "^blocker$")
}
