package dashboard

import (
	"fmt"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

func (b browser) filter(text string) {
	b.Helper()
	b.eval("document.activeElement.blur(), window.before = document.getElementById('filter')")
	b.press("/" + text + enter)
	b.await("false", "before.isConnected")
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

	b.press("jjkj")
	step <- struct{}{}
	b.await("^0.7$", "document.querySelector('[data-key=crawl] progress').position")
	b.await("^crawl$", "document.activeElement.textContent") // the update has left the focus alone

	b.filter("team=r&d =+")
	b.see("a.row", "^crawl$")
	b.filter("owner:bob")
	b.see("main", "No tasks match")
	b.choose(".toolbar", "team=r&d =+ ×")
	b.see("a.row", "^huge$")
	b.choose(".toolbar", "owner:bob ×")
	b.choose(".toolbar", "running")
	b.see("a.row", "^crawl$")
	b.press("j" + enter)
	b.see("h1", "^crawl$")
}

func (f *fleet) testFilter(b browser) {
	for id, team := range map[string]string{"survey-2031": "research", "survey-2032": "sales"} {
		f.submit(b, schemas.Task{ID: id, Queue: "unserved", Tags: map[string]string{"unit": team}}, nil)
	}
	f.submit(b, schemas.Task{ID: "dropped", Queue: "unserved", Tags: map[string]string{"unit": "research"}}, nil)
	must(f.Cancel(b.Context(), "dropped"))
	for typed, want := range map[string]string{
		"Research": `dropped\|survey-2031`, "y-2032": "survey-2032", "unit = sales": "survey-2032", "unit=": `dropped\|survey-\d+\|survey-\d+`,
	} {
		b.open("#/tasks")
		b.filter(typed)
		b.see("a.row", "^"+want+"$")
	}
	b.photograph("search")
	b.filter("nothing like it")
	b.click("main", "See all")
	b.see("[data-key=dropped]", "cancelled")

	b.click(".toolbar", "queued")
	b.click("[data-key=survey-2031]", "unit=research")
	b.see(".segments [aria-current], a.row", `^Queued\|survey-2031$`)
	b.filter("unit=sales") // which no task could have as well
	b.see(".toolbar .chip, a.row", `^unit=sales ×\|survey-2032$`)
}

func (f *fleet) testPaging(b browser) {
	for i := range 102 {
		f.submit(b, schemas.Task{ID: fmt.Sprint("batch-", i), Queue: "unserved", Tags: map[string]string{"batch": "1"}}, nil)
	}
	const first, second, third = `^batch-101\|.*\|batch-52$`, `^batch-51\|.*\|batch-2$`, `^batch-1\|batch-0$`
	b.open("#/tasks?tag=batch%3D1")
	b.see("a.row", first)
	b.click(".pager", "Older →")
	b.see("a.row", second)
	b.await("^0$", "scrollY")
	b.press("n")
	b.see("a.row", third)
	b.reload()
	b.see(".pager", "Page 3")
	b.photograph("pager")
	b.click(".pager", "← Newer")
	b.see("a.row", second)

	b.eval("scrollTo(0, 1500)")
	id := b.eval("[...document.querySelectorAll('a.row')].find(row => row.getBoundingClientRect().top > 300).textContent")
	b.click("main", id)
	b.see("h1, [role=status]", "^"+id+`\|queued$`)
	b.back()
	b.see("a.row", second)
	b.await("^1500,"+id+"$", "[scrollY, document.activeElement.textContent]")
	b.press("p")
	b.see("a.row", first)
}

// overflowing is a script for what is wider than its room, or outside the window.
const overflowing = `[...document.querySelectorAll("html, .card, .scroll, dialog, .tiles > div, .badge")]
	.filter(e => e.scrollWidth > e.clientWidth + 1 || e.getBoundingClientRect().right > innerWidth)
	.map(e => e.tagName + " " + e.innerText.slice(0, 40)).join("|")`

// testLongNames gives every list the longest values that the server takes.
func (f *fleet) testLongNames(b browser) {
	skipUnlessLarge(b.T)
	ctx, long, word := b.Context(), strings.Repeat("W", 64), strings.Repeat("m", 128)
	image, tags := "registry.invalid/"+word+":"+word, map[string]string{}
	for i := range 64 {
		tags[fmt.Sprint(i, word[2:])] = strings.Repeat("M", 1024)
	}
	f.submit(b, schemas.Task{ID: long, Owner: long, Queue: long, Image: image, Tags: tags, Webhook: "https://hooks.invalid/" + word}, nil)
	attempt := f.play(b, long)
	attempt.Progress(1<<40, 1<<50, word+word)
	attempt.Warn(word + word)
	child := attempt.Spawn(long, "{}")
	attempt.Suspend(schemas.Wait{Tasks: []string{child}}, schemas.Wait{Signal: long, Until: time.Now().Add(time.Hour)})
	must(f.CreateSandbox(ctx, schemas.SandboxSpec{ID: long, Owner: long, Image: f.image, Tags: tags, Command: []string{word + word}}))
	must(f.service.SetImage(ctx, long, long, schemas.ImageSpec{Sandbox: long}))
	must(f.service.SetSecret(ctx, long, word, schemas.SecretSpec{Value: "long enough", Hosts: []string{word[:63] + "." + word[:63] + ".invalid"}}))
	must(f.service.SetSchedule(ctx, long, long[:40], schemas.ScheduleSpec{
		Cron: "0,5,10,15,20,25,30,35,40,45,50,55 0 29 2 *", Timezone: "America/Argentina/ComodRivadavia", Task: schemas.Task{Image: image, Queue: long},
	}))
	must(f.service.RunSchedule(ctx, long, long[:40]))

	defer b.resize(1280, 900)
	for _, page := range []string{"tasks", "tasks/" + long, "sandboxes", "sandboxes/" + long, "images", "secrets", "schedules", "runners"} {
		b.open("#/" + page + "?owner=" + long)
		b.see("tbody tr", ".")
		for _, width := range []int{1280, 1100, 800, 360} {
			b.resize(width, 900)
			b.await("^$", overflowing)
			b.photograph(fmt.Sprint("long-", strings.Replace(page, "/"+long, "-one", 1), "-", width))
		}
	}
	b.open("#/tasks/" + child)
	b.click("main", "Correct")
	b.click("dialog", "More settings")
	b.await("^$", overflowing)
	b.photograph("long-dialog")
	b.press(escape)
	check(f.Sandbox(long).Remove(ctx))
}
