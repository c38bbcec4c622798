package platform

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// Use is measured often while it changes, and seldom while it rests. What outruns
// that meets the grant, is made to wait, and so causes a measurement at once.
const (
	busyMeasuring = 50 * time.Millisecond
	idleMeasuring = time.Second
)

// awaitUse measures until the result is at least bytes, or the host has hung up.
// Once use rests and no process is left, it sets no timer until it is stirred, so that an idle VM never wakes for it.
func awaitUse(bytes int64, measure func() (int64, error), empty func() bool, stirred, hungUp <-chan struct{}) error {
	for last, interval := int64(0), busyMeasuring; ; {
		used, err := measure()
		if err != nil || used >= bytes {
			return err
		}
		if interval = min(2*interval, idleMeasuring); used-last > (bytes-used)/64 {
			interval = busyMeasuring
		}
		var due <-chan time.Time
		if last = used; interval < idleMeasuring || !empty() {
			due = time.After(interval)
		}
		select {
		case <-hungUp:
			return nil
		case <-stirred:
			interval = busyMeasuring
		case <-due:
		}
	}
}

// initMemory is what the init and its file cache may hold beside the commands' grant.
const initMemory = 80 << 20

// Limit implements [proto.Memory].
//
// The guest's RAM is sized for the ceiling, and the host allows only part of it to be
// touched. So the init's own file cache has to be held to the grant too.
func (g *taskGroup) Limit(grant int64, final bool) error {
	hard, soft, all := g.ceiling, strconv.FormatInt(grant, 10), strconv.FormatInt(grant+grant/32+initMemory, 10)
	if final { // a command that has to die should not crawl first
		hard, soft = grant, "max"
	}
	if grant == g.ceiling {
		all = "max"
	}
	g.hardLimit.Store(hard)
	return errors.Join(g.parent.set("memory.high", all), g.limit(hard), g.set("memory.high", soft))
}

// AwaitUse implements [proto.Memory].
func (g *taskGroup) AwaitUse(bytes int64, hungUp <-chan struct{}) error {
	needs := needs{code: largestCode}
	return awaitUse(bytes, func() (int64, error) {
		now, err := g.pressure()
		return needs.observe(now), err
	}, g.empty, g.stirred, hungUp)
}

// needs says how much memory the commands need. The page cache does not count, but
// a program's code does once it is being evicted and read back: a browser that
// holds two thirds of its grant may otherwise crawl for ever on the rest.
type needs struct {
	code func() int64
	// since is the sample at which code was last counted.
	since *pressure
}

func (n *needs) observe(now pressure) int64 {
	if n.since == nil {
		n.since = &now
	}
	if !now.thrashedSince(*n.since) {
		return now.pinned
	}
	n.since = &now
	return now.pinned + n.code()
}

// largestCode is the most executable memory that any one process has mapped. Much of it is shared, so a sum would mislead.
func largestCode() (bytes int64) {
	for _, p := range processes() {
		status, _ := os.ReadFile("/proc/" + strconv.Itoa(p.pid) + "/status") // A process that is gone has none.
		var program, libraries int64
		_, sizes, _ := strings.Cut(string(status), "\nVmExe:")
		_, _ = fmt.Sscanf(sizes, "%d kB\nVmLib: %d kB", &program, &libraries)
		bytes = max(bytes, (program+libraries)<<10)
	}
	return bytes
}
