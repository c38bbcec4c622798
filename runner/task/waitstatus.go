package task

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner/attempt"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// A deadlock is looked for this often. It is reported once it has been seen twice,
	// since the runners' reports and other tasks' waits lag.
	deadlockEvery = 3 * time.Second
	// busyDeadlockAfter is how long it must last for a task that will leave once its processes rest.
	busyDeadlockAfter = time.Minute
)

// waitStatus says in the status what a task waits for while it holds its VM, and whether that is a deadlock.
type waitStatus struct {
	*attempt.Attempt
	// waits and message are what the ledger has.
	waits   []ledger.Wait
	message string
	// stuckSince is zero unless the last check found a deadlock.
	checked, stuckSince time.Time
	warned              bool
}

// update takes the reason why the task keeps its VM, which is nil if it is about to leave.
func (s *waitStatus) update(ctx context.Context, waits []ledger.Wait, kept error) {
	message := ""
	if waits != nil {
		message = ledger.DescribeWaits(waits)
	}
	if s.deadlocked(ctx, waits, kept) {
		message = fmt.Sprintf("deadlock: %s, which cannot start, since tasks that wait for their children hold all the room on queue %s. "+
			"This one keeps its VM because %v. Add a runner, raise its --max-vms or --memory, or cancel one of those tasks", message, s.Spec.Queue, kept)
		if !s.warned {
			s.warned = true
			s.Reports.Warn(message)
		}
	}
	if message = s.Mask.String(message); message == s.message && reflect.DeepEqual(waits, s.waits) {
		return
	}
	if attempt.Retry(ctx, func() error { return s.Claim.SetWaits(ctx, waits, message) }) == nil {
		s.waits, s.message = waits, message
	}
}

func (s *waitStatus) deadlocked(ctx context.Context, waits []ledger.Wait, kept error) bool {
	i := slices.IndexFunc(waits, func(w ledger.Wait) bool { return len(w.Tasks) > 0 })
	if i < 0 {
		s.stuckSince = time.Time{}
		return false
	}
	if time.Since(s.checked) >= deadlockEvery {
		if s.checked = time.Now(); !s.cannotStart(ctx, waits[i].Tasks) {
			s.stuckSince = time.Time{}
		} else if s.stuckSince.IsZero() {
			s.stuckSince = s.checked
		}
	}
	needed := deadlockEvery
	if errors.Is(kept, errAtWork) {
		needed = busyDeadlockAfter
	}
	return kept != nil && !s.stuckSince.IsZero() && s.checked.Sub(s.stuckSince) >= needed
}

// cannotStart reports whether every VM on the queue waits for children, and one of these lacks room. An outage counts as no.
func (s *waitStatus) cannotStart(ctx context.Context, ids []string) bool {
	store := s.Host.Backend.Ledger
	holding, holdingErr := store.Holding(ctx, s.Spec.Queue)
	fleet, fleetErr := store.Fleet(ctx)
	fleet, vms := fleet.Serving(s.Spec.Queue), 0
	for _, r := range fleet {
		vms += r.VMs
	}
	if holdingErr != nil || fleetErr != nil || vms == 0 || holding < vms {
		return false
	}
	fleet = slices.DeleteFunc(fleet, func(r schemas.Runner) bool { return r.MaxVMsPerOwner > 0 && holding >= r.MaxVMsPerOwner })
	children, _ := store.Records(ctx, ids[:min(len(ids), readsPerUse)]...)
	for _, child := range children {
		needsRoom := child.Token == "" && !child.State.Final() && child.Stage != ledger.Suspended && child.Stage != ledger.AtTime
		if needsRoom && !fleet.CanFit(child.Memory) {
			return true
		}
	}
	return false
}
