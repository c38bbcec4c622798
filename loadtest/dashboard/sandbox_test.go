package dashboard

import (
	"slices"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

const processes = "[aria-label=Processes]"

func (f *fleet) testSandboxes(b browser) {
	f.programs.Store("box", sim.Program(func(g *sim.Guest) int {
		g.WriteFile("notes", []byte("worth saving"))
		return gate(nil).wait(g)
	}))
	must(f.CreateSandbox(b.Context(), schemas.SandboxSpec{ID: "box", Image: f.image, MaxMemory: schemas.GiB, Command: []string{"serve", "a b"}, Tags: map[string]string{"user": "7"}}))
	uses := f.sandboxUses.Load()
	b.open("#/sandboxes?state=running")
	b.see("[data-key=box]", "running.*512 MiB to 1 GiB.*host-a.*user=7")
	b.photograph("sandboxes")
	b.click("main", "box")
	b.see(".tiles", "host-a.*1 vCPU.*sleep.*after 15m")
	b.see(processes, "service.*running.*serve 'a b'")
	if f.sandboxUses.Load() != uses {
		b.Error("looking at a sandbox's page has counted as using it")
	}
	b.choose("main", "Sleep")
	b.choose("dialog", "Put it to sleep")
	b.see("main", "sleeping.*it was put to sleep")
	b.see(processes, `^Processes\s+Nothing runs while it sleeps`)
	b.photograph("asleep")
	b.click("main", "Wake")
	b.see("main", `running.*Last woke with\sits files.*Files saved\s(just now|\S+ ago)`)

	b.click("main", "Fork")
	b.press("<b>copy</b>" + enter)
	b.see("dialog [role=alert]", "<b>copy</b>")
	b.photograph("fork")
	b.click("dialog", "Back")
	b.click("main", "Fork")
	b.click("dialog", "Fork the sandbox")
	b.see("main", "running.*forked from box")
	b.photograph("sandbox")
	fork := f.Sandbox(b.eval("document.querySelector('h1').textContent"))
	b.click(".tiles", "box")
	b.see("h1", "^box$")
	check(fork.Remove(b.Context()))

	b.click("main", "Delete")
	b.click("dialog", "Delete the sandbox")
	b.see("main", "No sandboxes yet")
}

func (f *fleet) testLostSandbox(b browser) {
	crash := make(gate)
	f.programs.Store("fragile", sim.Program(func(g *sim.Guest) int {
		f.programs.Delete("fragile")
		crash.wait(g)
		g.Crash()
		return 0
	}))
	must(f.CreateSandbox(b.Context(), schemas.SandboxSpec{ID: "fragile", Image: f.image, Command: []string{"serve"}}))
	b.open("#/sandboxes/fragile")
	b.see(processes, "service.*running")
	close(crash)
	b.see("[role=status], "+processes, `^lost\|.*lost with its VM`)
	b.photograph("lost")
	b.choose(".advice", "Restore")
	b.see("[role=status], "+processes, `^running\|.*service`)

	// Watching its processes does not keep it awake.
	must(f.Sandbox("fragile").Change(b.Context(), schemas.SandboxChange{IdleTimeout: schemas.Duration(3 * time.Second)}))
	b.see("[role=status]", "^sleeping$")
	check(f.Sandbox("fragile").Remove(b.Context()))
}

func (f *fleet) testSettings(b browser) {
	const ports = "[aria-label=Ports]"
	extras := ledger.Extras{AllPortsPublic: true, Timer: ledger.Timer{Term: 90 * time.Minute, Action: ledger.Delete}}
	_, _, err := f.service.CreateSandboxWith(b.Context(), schemas.SandboxSpec{ID: "web", Image: f.image}, extras)
	check(err)
	box := f.Sandbox("web")
	b.open("#/sandboxes/web")
	b.see("main", `Times out\sin 1h (29|30)m.*All ports are public`)
	b.photograph("sandbox-e2b")
	b.click(ports, "Make all private")
	b.see(ports, "All ports are private")

	b.click("main", "Idle timeout")
	b.press("2" + enter)
	b.see("dialog [role=alert]", "^idle_timeout.*unit")
	b.press("h" + enter)
	b.see(".tiles", "after 2h")

	b.click(ports, "Make a port public")
	must(box.Change(b.Context(), schemas.SandboxChange{PublicPorts: []int{80}})) // after the dialog has opened
	b.press("3000" + enter)
	b.see(ports, `80\s+public.*3000\s+public`)
	b.photograph("sandbox-ports")
	b.click("[data-key='3000']", "Open")
	b.see("#activity", "the server has no --domain")
	b.press(escape)
	b.click("[data-key='80']", "Make private")
	b.see(ports+" td:first-child", "^3000$")
	if got := must(box.Status(b.Context())).Spec.PublicPorts; !slices.Equal(got, []int{3000}) {
		b.Errorf("the public ports are %v", got)
	}
	check(box.Remove(b.Context()))
}

func (f *fleet) testImages(b browser) {
	b.press("i")
	b.see("main", "No images yet")
	b.click("main", "Name an image")
	b.press("base\t<b>x</b> y" + enter)
	b.see("dialog [role=alert]", "<b>x</b> y")
	b.click("dialog", "Back")
	b.click("main", "Name an image")
	b.press("base\talpine:3" + enter)
	b.see("[data-key='default/base']", "named:base.*default.*alpine:3")

	must(f.CreateSandbox(b.Context(), schemas.SandboxSpec{ID: "source", Image: f.image, Owner: "bob"}))
	b.open("#/sandboxes/source")
	b.click("main", "Commit")
	b.press("base" + enter)
	b.see("tbody tr", `^named:base\sbob.*source.*B.*\|named:base\sdefault`)
	b.photograph("images")
	check(f.Sandbox("source").Remove(b.Context()))

	b.filter("owner:bob")
	b.see("td[data-column=Owner]", "^bob$")
	b.click("main", "Remove")
	b.click("dialog", "Remove the image")
	b.see("main", "No images match")
	b.click(".toolbar", "owner:bob ×")
	b.see("td[data-column=Owner]", "^default$")
}
