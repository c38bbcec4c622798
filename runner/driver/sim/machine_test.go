package sim_test

import (
	"context"
	"errors"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
)

// These are the checks of the conformance suite that need neither a shell nor a
// monitor process.

var small = driver.Spec{VCPUs: 1, Memory: memory, Disk: 1 << 30}

func idle(*sim.Guest) int { return 0 }

func TestDestroyEndsAPausedMachineAndCanBeRepeated(t *testing.T) {
	drv := sim.New(idle)
	ctx, cancel := context.WithCancel(t.Context())
	m, err := drv.Start(ctx, small)
	cancel()
	must(t, err)
	must(t, errors.Join(m.Pause(), m.Destroy(), m.Destroy()))
	if exit := m.Wait(); exit.Cause != driver.Destroyed || len(drv.Machines()) > 0 {
		t.Errorf("ended with %+v, leaving %d machines", exit, len(drv.Machines()))
	}
	buf := make([]byte, driver.MaxFrame)
	_, control := m.Control().Read(buf)
	_, link := m.Link().ReadFrame(buf)
	if sent := m.Link().WriteFrame(buf); control == nil || link == nil || sent == nil {
		t.Errorf("a destroyed machine gives %v, %v and %v; want errors", control, link, sent)
	}
}

func TestFailedStartLeavesNothing(t *testing.T) {
	drv := sim.New(idle)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, cancelled := drv.Start(ctx, small)
	_, invalid := drv.Start(t.Context(), driver.Spec{})
	if !errors.Is(cancelled, context.Canceled) || invalid == nil || len(drv.Machines()) > 0 {
		t.Errorf("got %v and %v, leaving %d machines", cancelled, invalid, len(drv.Machines()))
	}
}

func TestTenThousandMachinesAtOnce(t *testing.T) {
	count := 10_000
	if testing.Short() {
		count /= 10
	}
	drv := sim.New(idle)
	for range count {
		_, err := drv.Start(t.Context(), small)
		must(t, err)
	}
	machines := drv.Machines()
	if len(machines) != count {
		t.Errorf("%d machines run, want %d", len(machines), count)
	}
	for _, m := range machines {
		m.Crash()
		must(t, m.Destroy())
		if exit := m.Wait(); exit.Cause != driver.Crashed {
			t.Fatalf("ended with %+v, want a crash", exit)
		}
	}
}
