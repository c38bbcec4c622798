package choose

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver"
)

const (
	// bootDeadline is for when no candidate boots, so that there is nothing to
	// compare with. It allows for an emulator inside an emulator.
	bootDeadline = 5 * time.Minute
	// minGrace keeps a hiccup from deciding a race between quick candidates.
	minGrace = time.Second
)

var (
	errHung      = errors.New("the guest hangs at boot")
	errNotNeeded = errors.New("a better driver booted")
)

// A trial is a candidate on this host.
type trial struct {
	candidate
	driver driver.Driver // nil if it did not open
	err    error         // why it is out
}

func prepare(h host, wanted []candidate) []*trial {
	trials := make([]*trial, len(wanted))
	for i, c := range wanted {
		t := &trial{candidate: c}
		if drv, err := c.open(h); err != nil {
			t.err = err
		} else {
			t.driver = drv
		}
		trials[i] = t
	}
	return trials
}

// race boots a guest on every driver at once, and records each failure in its trial.
//
// A fixed deadline would be too long to wait out at each first start, or too
// short for a busy host. But load slows all the runners of a race alike. So
// once one has booted, the better ones, which ought to be quicker, get as long
// again before they count as hung.
func race(ctx context.Context, guest driver.Guest, trials []*trial) error {
	// The init mounts nothing until it is told to, so any file is a root disk.
	spec := driver.Spec{RootDisk: guest.Initramfs, Disk: 16 << 20, VCPUs: 1, Memory: 16 << 20}

	running, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	defer time.AfterFunc(bootDeadline, func() { giveUp(errHung) }).Stop()

	var wg sync.WaitGroup
	start := time.Now()
	// Each context derives from that of the next better candidate, so that one
	// cancellation stops all who are worse than a winner.
	for _, t := range trials {
		if t.driver == nil {
			continue
		}
		own := running
		worse, stopWorse := context.WithCancelCause(own)
		defer stopWorse(nil)
		running = worse
		wg.Go(func() {
			if t.err = boot(own, t.driver, spec); t.err == nil {
				stopWorse(errNotNeeded)
				time.AfterFunc(max(time.Since(start), minGrace), func() { giveUp(errHung) })
			}
		})
	}
	wg.Wait()
	return context.Cause(ctx)
}

func boot(ctx context.Context, drv driver.Driver, spec driver.Spec) error {
	m, err := drv.Start(ctx, spec)
	if err == nil {
		return m.Destroy()
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if failed, ok := errors.AsType[*driver.BootError](err); ok {
		return failed.Err
	}
	return err
}
