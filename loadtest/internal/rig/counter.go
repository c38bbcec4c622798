package rig

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
)

// Counters are tasks that count, with a checkpoint at each step, until the test lets them finish.
type Counters struct {
	// AllowNet is the flag that their runners need.
	AllowNet string

	port     string
	finished atomic.Bool
}

// NewCounters serves the page that they ask, until the test ends.
func NewCounters(t testing.TB) *Counters {
	c := &Counters{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !c.finished.Load() {
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	t.Cleanup(server.Close)
	address, err := url.Parse(server.URL)
	check(t, err)
	c.port = address.Port()
	c.AllowNet = "--allow-net=127.0.0.1/32:" + c.port
	return c
}

// Start submits one. Each of its steps replaces a file, so that objects are deleted all the time.
func (c *Counters) Start(t testing.TB, d *Daemon, id, image string, flags ...string) {
	t.Helper()
	host := "host.rekindle.internal:" + c.port
	script := `n=$(cat /run/rekindle/state 2>/dev/null || echo 0)
		until wget -q -O /dev/null http://` + host + ` 2>/dev/null; do
			n=$((n + 1)); echo $n >> steps; head -c 20000 /dev/urandom > noise
			rekindle checkpoint $n && echo $n || exit; sleep 0.5
		done`
	d.CLI(t, append(append([]string{"run", "-d", "--id", id, "-m", "64MiB", "--network", host}, flags...), image, "sh", "-c", script)...).OK(t)
}

// Step returns the newest step that a counter has said is checkpointed.
func (c *Counters) Step(t testing.TB, d *Daemon, id string) (step int) {
	t.Helper()
	for line := range strings.Lines(d.CLI(t, "logs", id).OK(t)) {
		n, _ := strconv.Atoi(strings.TrimSpace(line)) // 0 for a notice
		step = max(step, n)
	}
	return step
}

// AwaitStep returns once each counter has made another step.
func (c *Counters) AwaitStep(t testing.TB, d *Daemon, ids ...string) {
	t.Helper()
	for _, id := range ids {
		from := c.Step(t, d, id)
		Eventually(t, id+" has made a step", func() bool { return c.Step(t, d, id) > from })
	}
}

// Finish lets all counters end. It checks that these succeed, having made each step once.
func (c *Counters) Finish(t testing.TB, d *Daemon, ids ...string) {
	t.Helper()
	c.finished.Store(true)
	for _, id := range ids {
		d.CLI(t, "wait", id).OK(t)
		var want strings.Builder
		for n := range c.Step(t, d, id) {
			fmt.Fprintln(&want, n+1)
		}
		if steps := d.CLI(t, "cp", id+":/workspace/steps", "-").OK(t); steps != want.String() {
			t.Errorf("%s has made the steps %q, want %q", id, steps, &want)
		}
	}
}
