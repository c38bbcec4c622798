package bench

import (
	"bufio"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

// keeper creates a sandbox that has 100 MiB in use.
func (d *dev) keeper() *client.Sandbox {
	box := d.create(schemas.Network{})
	d.exec(box, "sh", "-c", "/probe keep >/tmp/said & until [ -s /tmp/said ]; do sleep 0.1; done")
	return box
}

// besideOthers is firstCommand while other sandboxes run.
func (d *dev) besideOthers() float64 {
	var box *client.Sandbox
	defer func() { check(d.b, box.Remove(d.b.Context())) }()
	return timed(func() {
		box = d.create(schemas.Network{})
		d.exec(box, "echo", "up")
	})
}

func (d *dev) fork(parent *client.Sandbox) *client.Sandbox {
	status, err := parent.Fork(d.b.Context(), "")
	if check(d.b, err); status.BeganWith != schemas.FromSnapshot {
		d.b.Fatalf("the fork has no processes: %s", status.Message)
	}
	box := d.api.Sandbox(status.ID)
	d.exec(box, "echo", "up")
	return box
}

func BenchmarkWake(b *testing.B) {
	d := startDev(b)
	d.warmUp()
	box := d.keeper()
	samples := interleave(scaled(20), func() float64 {
		_, err := box.Sleep(b.Context())
		check(b, err)
		return timed(func() { d.exec(box, "echo", "up") })
	}, d.besideOthers)
	d.exec(box, "pidof", "probe")
	compare("wake a sandbox with 100 MiB in use and run a command, ms", samples[0], samples[1], atMost(1.5))
}

var pausedFor = regexp.MustCompile(`"paused for a fork".* pause=(\S+)`)

// BenchmarkFork removes each fork before the next. A sleeping parent leaves nothing on the runner, so its forks begin with a download.
func BenchmarkFork(b *testing.B) {
	d := startDev(b)
	d.warmUp()
	running, sleeping := d.keeper(), d.keeper()
	_, err := sleeping.Sleep(b.Context())
	check(b, err)
	forkOf := func(parent *client.Sandbox) float64 {
		var fork *client.Sandbox
		defer func() { check(b, fork.Remove(b.Context())) }()
		return timed(func() { fork = d.fork(parent) })
	}
	note("the first fork of a running sandbox, which stores its 100 MiB, ms\t%s", round(forkOf(running)))
	samples := interleave(scaled(20), func() float64 {
		d.exec(running, "sh", "-c", "date >changed")
		return forkOf(running)
	}, d.besideOthers, func() float64 { return forkOf(sleeping) })
	var pauses sample
	for _, match := range pausedFor.FindAllStringSubmatch(d.Log(), -1)[1:] {
		pause, err := time.ParseDuration(match[1])
		check(b, err)
		pauses = append(pauses, millis(pause))
	}
	compare("fork a running sandbox with 100 MiB in use and run a command, ms", samples[0], samples[1], atMost(1.5))
	compare("the same for a sleeping one, ms", samples[2], samples[1], atMost(1.5))
	compare("a running parent's pause, ms", pauses, samples[1], atMost(0.5))
}

// BenchmarkTenForks has each read all its memory. It puts all eleven to sleep in the end, so that each has stored what it has changed.
func BenchmarkTenForks(b *testing.B) {
	p := startPlane(b, "--queue", schemas.DefaultQueue)
	d, backend := newDev(b, p.Daemon), p.connect()
	d.warmUp()
	held := func() float64 {
		time.Sleep(settling)
		return pss(slices.Collect(maps.Keys(d.Descendants()))...)
	}
	storedAsleep := func(boxes ...*client.Sandbox) float64 {
		for _, box := range boxes {
			_, err := box.Sleep(b.Context())
			check(b, err)
		}
		bytes, err := backend.Ledger.Held(b.Context(), ledger.ChunksAccount, ledger.Everyone)
		check(b, err)
		return float64(bytes) / float64(schemas.MiB)
	}
	idle, family := held(), []*client.Sandbox{d.keeper()}
	oneHolds, oneStores := held()-idle, storedAsleep(family...)
	d.exec(family[0], "pidof", "probe")
	awake := held()
	for range 10 {
		family = append(family, d.fork(family[0]))
	}
	for _, box := range family {
		d.exec(box, "sh", "-c", "kill -USR1 $(pidof probe); until grep -q read /tmp/said; do sleep 0.1; done")
	}
	note("a sandbox with 100 MiB in use\talone\tten forks add")
	note("PSS of the monitors, MiB\t%s\t%s", round(oneHolds), round(held()-awake))
	note("stored, MiB\t%s\t%s", round(oneStores), round(storedAsleep(family...)-oneStores))
}

// BenchmarkPortURL keeps one connection open each way, as a browser would.
func BenchmarkPortURL(b *testing.B) {
	d := startDev(b)
	box := d.create(schemas.Network{})
	_, err1 := box.Start(b.Context(), schemas.Exec{Command: []string{"/probe", "serve"}})
	address, err2 := box.URL(b.Context(), 8000)
	check(b, errors.Join(err1, err2))
	forward := d.Command(b, "sandbox", "forward", box.ID(), "0:8000")
	stdout, err := forward.StdoutPipe()
	check(b, errors.Join(err, forward.Start()))
	b.Cleanup(func() { _ = forward.Wait() }) // its context has killed it
	line, err := bufio.NewReader(stdout).ReadString('\n')
	check(b, err)

	through := func(listener string) func() error {
		browser := http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", listener) }}}
		return func() error {
			resp, err := browser.Get(address.URL)
			if err != nil {
				return err
			}
			if n, err := io.Copy(io.Discard, resp.Body); resp.StatusCode != http.StatusOK || n != 1<<10 {
				return errors.Join(errors.New(resp.Status), err, resp.Body.Close())
			}
			return resp.Body.Close()
		}
	}
	byURL, byTunnel := through(strings.TrimPrefix(d.URL, "http://")), through(strings.Fields(line)[0])
	rig.Eventually(b, "it listens", func() bool { return byURL() == nil })
	measure := func(get func() error) func() float64 {
		return func() float64 { return timed(func() { check(b, get()) }) }
	}
	samples := interleave(scaled(1000), measure(byURL), measure(byTunnel))
	compare("a request through a port's URL, against one through a tunnel, ms", samples[0], samples[1], atMost(1.5))
}

// BenchmarkSleeping checks that what a runner holds does not grow with the sandboxes that have gone to sleep on it.
func BenchmarkSleeping(b *testing.B) {
	p, sandboxes := startPlane(b), scaled(10_000)
	p.addRunner("sim", 2*workers, func(g *sim.Guest) int {
		g.Heap = make([]byte, 64<<10)
		g.Sleep(time.Hour)
		return 0
	})
	api := p.Client(b)
	putToSleep := func(first, count int) {
		inParallel(b, count, func(i int) error {
			id := strconv.Itoa(first + i)
			_, err1 := api.CreateSandbox(b.Context(), schemas.SandboxSpec{ID: id, Image: p.image, Memory: memory, Start: true})
			_, err2 := api.Sandbox(id).Sleep(b.Context())
			return errors.Join(err1, err2)
		})
	}
	held := func() (heap float64, goroutines int) {
		time.Sleep(2 * settling) // for the last timers
		runtime.GC()
		runtime.GC() // which empties the pools
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / float64(schemas.MiB), runtime.NumGoroutine()
	}
	note("a runner, with sleeping sandboxes\theap, MiB\tgoroutines")
	putToSleep(0, sandboxes/10)
	before, goroutines := held()
	note("%d\t%s\t%d", sandboxes/10, round(before), goroutines)
	putToSleep(sandboxes/10, sandboxes-sandboxes/10)
	after, goroutines := held()
	note("%d\t%s\t%d", sandboxes, round(after), goroutines)
	if woken, err := api.Sandbox("0").Wake(b.Context()); err != nil || woken.BeganWith != schemas.FromSnapshot {
		b.Errorf("the first woke as %+v, %v", woken, err)
	}
}
