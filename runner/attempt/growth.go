package attempt

import (
	"context"
	"errors"
	"sync"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
)

// askPercent is how much of its grant a guest may hold, beyond reclaim, before it needs more.
const askPercent = 85

// cramped is how much it may hold before it cannot wait any longer.
func cramped(grant int64) int64 { return grant - min(grant/16, 16<<20) }

// ErrNoRoom ends the wait of a sandbox that was to take the place of idle ones.
var ErrNoRoom = errors.New("its runner has no room, and no sandbox there is idle")

// Reservation is an attempt's part of its runner's memory.
type Reservation interface {
	// Ceiling is the most that the attempt's VM should be able to grow to.
	Ceiling() int64
	// AwaitRoom returns once the VM may use all of its grant. Only a sandbox ever has to wait,
	// and only one that has no VM yet can get ErrNoRoom.
	AwaitRoom(ctx context.Context) error
	// Grow waits for room, ahead of any new work, and returns the new grant. Once urgent is
	// closed it settles for less. If that is no more than before, and no sandbox can sleep, the attempt
	// is the one that has to make room: the runner's others wait until it calls Stay or Release.
	Grow(ctx context.Context, want int64, urgent <-chan struct{}) int64
	Stay()
	// Release can be repeated.
	Release()
}

// Grow doubles the VM's grant whenever it needs more, until running ends or the ceiling is
// reached. If the runner has no room, it returns the grant that is wanted. The guest's
// commands then wait, until the caller moves the VM or calls Stay or EndGrowth.
func (a *Attempt) Grow(ctx, running context.Context) (wants int64) {
	if a.Restored == nil && a.VM.Grant() == a.VM.Ceiling() {
		return 0 // as the guest was told when it was configured
	}
	for grant := a.VM.Grant(); grant < a.VM.Ceiling(); grant = a.VM.Grant() {
		if a.VM.AwaitUse(running, grant/100*askPercent) != nil {
			return 0
		}
		wants = min(2*grant, a.VM.Ceiling())
		granted := a.awaitRoom(running, wants)
		if running.Err() != nil {
			return 0
		} else if granted == grant {
			return wants
		}
		if err := a.grant(ctx, granted); err != nil {
			a.Log.Warn("cannot grant more memory", "error", err)
			break
		}
	}
	a.EndGrowth(running)
	return 0
}

func (a *Attempt) awaitRoom(running context.Context, wants int64) (granted int64) {
	waiting, done := context.WithCancel(running)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer done()
	watching.Go(func() {
		_ = a.VM.AwaitUse(waiting, cramped(a.VM.Grant())) // if the VM is gone, so is the reason to wait
		done()
	})
	return a.reservation.Grow(running, wants, waiting.Done())
}

// grant records a grant before the VM may use it.
func (a *Attempt) grant(ctx context.Context, memory int64) error {
	if err := Retry(ctx, func() error { return a.Claim.Grow(ctx, memory) }); err != nil {
		if errors.Is(err, ledger.ErrFenced) {
			a.Fence()
		}
		return err
	}
	return a.VM.Grow(memory)
}

// Stay lets another attempt be the one that makes room. This one's commands wait on, for the next Grow.
func (a *Attempt) Stay() { a.reservation.Stay() }

// EndGrowth has the guest kill a command that needs more than its grant.
func (a *Attempt) EndGrowth(running context.Context) {
	a.Stay()
	_ = a.VM.EndGrowth(running) // it fails only if the VM is gone, or is about to be
}

// AwaitRoom is that of the attempt's [Reservation].
func (a *Attempt) AwaitRoom(ctx context.Context) error { return a.reservation.AwaitRoom(ctx) }
