package sim_test

import (
	"context"
	"errors"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/runner/vm/sim"
)

// These are the checks of the conformance suite that need neither a shell nor a
// monitor process.

var small = vm.Spec{VCPUs: 1, Memory: memory, Disk: 1 << 30}

func idle(*sim.Guest) int { return 0 }

func TestDestroyEndsAPausedMachineAndCanBeRepeated(t *testing.T) {
	driver := sim.New(idle)
	ctx, cancel := context.WithCancel(t.Context())
	m, err := driver.Start(ctx, small)
	cancel()
	must(t, err)
	must(t, errors.Join(m.Pause(), m.Destroy(), m.Destroy()))
	if exit := m.Wait(); exit.Cause != vm.Destroyed || len(driver.Machines()) > 0 {
		t.Errorf("ended with %+v, leaving %d machines", exit, len(driver.Machines()))
	}
	buf := make([]byte, vm.MaxFrame)
	_, control := m.Control().Read(buf)
	_, link := m.Link().ReadFrame(buf)
	if sent := m.Link().WriteFrame(buf); control == nil || link == nil || sent == nil {
		t.Errorf("a destroyed machine gives %v, %v and %v; want errors", control, link, sent)
	}
}

func TestFailedStartLeavesNothing(t *testing.T) {
	driver := sim.New(idle)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, cancelled := driver.Start(ctx, small)
	_, invalid := driver.Start(t.Context(), vm.Spec{})
	if !errors.Is(cancelled, context.Canceled) || invalid == nil || len(driver.Machines()) > 0 {
		t.Errorf("got %v and %v, leaving %d machines", cancelled, invalid, len(driver.Machines()))
	}
}

func TestTenThousandMachinesAtOnce(t *testing.T) {
	count := 10_000
	if testing.Short() {
		count /= 10
	}
	driver := sim.New(idle)
	for range count {
		_, err := driver.Start(t.Context(), small)
		must(t, err)
	}
	machines := driver.Machines()
	if len(machines) != count {
		t.Errorf("%d machines run, want %d", len(machines), count)
	}
	for _, m := range machines {
		m.Crash()
		must(t, m.Destroy())
		if exit := m.Wait(); exit.Cause != vm.Crashed {
			t.Fatalf("ended with %+v, want a crash", exit)
		}
	}
}
