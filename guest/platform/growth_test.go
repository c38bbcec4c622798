package platform

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestCodeCountsOnlyWhileItIsReadBack(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		name                        string
		code, refault, faults, most int64
	}{
		{"a browser without room for its code", 200 * mib, 2 * mib, 30, 290 * mib},
		{"a browser with room", 200 * mib, 0, 30, 90 * mib},
		{"reading a big file again", 200 * mib, 40 * mib, 0, 90 * mib},
		{"a mapped database bigger than the cache", 2 * mib, 40 * mib, 500, 92 * mib},
	} {
		watch, most := needs{code: func() int64 { return c.code }}, int64(0)
		for i := range int64(200) {
			most = max(most, watch.observe(pressure{pinned: 90 * mib, refaulted: 1<<40 + i*c.refault, majorFaults: 1e6 + i*c.faults}))
		}
		if most != c.most {
			t.Errorf("%s: it needs %d MiB, want %d", c.name, most/mib, c.most/mib)
		}
	}
}

func TestAnEmptyGuestIsNotMeasuredUntilItIsStirred(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var used, measurements atomic.Int64
		var running atomic.Bool
		stirred, answered := make(chan struct{}), make(chan error, 1)
		go func() {
			answered <- awaitUse(100, func() (int64, error) {
				measurements.Add(1)
				return used.Load(), nil
			}, func() bool { return !running.Load() }, stirred, nil)
		}()
		if time.Sleep(time.Hour); measurements.Load() > 10 {
			t.Errorf("it was measured %d times in an hour", measurements.Load())
		}
		stirred <- struct{}{}
		time.Sleep(busyMeasuring) // A command is in its group only a moment later.
		running.Store(true)
		time.Sleep(time.Hour)
		used.Store(100)
		if time.Sleep(2 * idleMeasuring); len(answered) == 0 {
			t.Fatal("a running command's growth went unseen")
		}
	})
}
