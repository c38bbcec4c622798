package task

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/runner/attempt"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// These stretch the timer, so that the VM is stopped for under a hundredth of its time,
	// and the runner works on its snapshots for under a fifth.
	pauseShare, workShare = 100, 4
	// maxIdleWait is how long a snapshot may wait for the task's connections to end.
	maxIdleWait = 2 * time.Second
	// moveTries is how often a move may fail, with a pause that doubles from a second, before the task must stay.
	moveTries = 6
)

// saved is the task's own part of a snapshot. It is stored as JSON, so it may only gain fields.
type saved struct {
	// Output is the offset in the task's output at which a restored command goes on.
	Output int64  `json:"output"`
	Result []byte `json:"result,omitempty"`
}

// restored reads what the attempt's snapshot saved, and takes over its result. It returns nil if there was no snapshot.
func (c *command) restored() (*saved, error) {
	if c.Restored == nil {
		return nil, nil
	}
	var s saved
	if err := json.Unmarshal(c.Restored.Policy, &s); err != nil || len(c.Restored.Processes) != 1 {
		return nil, errors.Join(errors.New("the snapshot is not a task's"), err)
	}
	for _, name := range c.Restored.Rotated {
		c.Reports.Warn(fmt.Sprintf("secret %s has changed, and the restored program still has its old value; should it fail, it is restarted with the new one", name))
	}
	if s.Result != nil {
		c.result.Store((*json.RawMessage)(&s.Result))
	}
	return &s, nil
}

// startSnapshotTimer serves snapshot_every, until stop has returned.
func (c *command) startSnapshotTimer(ctx, running context.Context) (stop func()) {
	if c.taskSpec.SnapshotEvery == schemas.Off {
		return func() {}
	}
	return attempt.Background(running, func(running context.Context) {
		c.snapshotOnTimer(ctx, running, time.Duration(c.taskSpec.SnapshotEvery))
	})
}

func (c *command) snapshotOnTimer(ctx, running context.Context, every time.Duration) {
	for delay, failing := every, false; ; {
		select {
		case <-running.Done():
			return
		case <-c.Lease.After(running, delay):
		}
		if err := c.Snapshots.Unavailable(); err != nil {
			c.Reports.Warn("no snapshots are taken, so a drain or a crash restarts the task from its checkpoint: " + err.Error())
			return
		}
		// A connection that outlasts the wait would only waste a turn. It is not waited for again.
		idleWait := min(every/10, maxIdleWait)
		if !c.VM.AwaitIdle(running, idleWait) {
			idleWait = 0
		}
		endTurn, err := c.Host.Turns.Take(running)
		if err != nil {
			return
		}
		began := c.Lease.Held()
		pause, err := c.snapshot(ctx, running, idleWait)
		if err == nil {
			err = c.Snapshots.Compact(ctx, running)
		}
		endTurn()
		if _, lost := errors.AsType[*vm.LostError](err); lost || running.Err() != nil || errors.Is(err, vm.ErrIdle) {
			return
		}
		if err != nil && !failing {
			c.Reports.Warn("snapshot failed: " + err.Error())
		}
		delay, failing = max(every, pauseShare*pause, workShare*(c.Lease.Held()-began)), err != nil
	}
}

// snapshot takes one while the command runs on, and says for how long that was stopped.
func (c *command) snapshot(ctx, running context.Context, idleWait time.Duration) (pause time.Duration, _ error) {
	resume := sync.OnceFunc(c.stall.suspend())
	defer resume()
	capture, err := c.Snapshots.Capture(running, idleWait)
	if err != nil {
		return 0, err
	}
	commit := c.prepareCommit(capture)
	if pause, err = capture.Continue(running); err != nil {
		return pause, err
	}
	resume()
	return pause, commit(ctx, running)
}

// prepareCommit notes the task's own state, which it must do while the VM is stopped.
func (c *command) prepareCommit(capture *attempt.Capture) attempt.Commit {
	var state saved
	if result := c.result.Load(); result != nil {
		state.Result = *result
	}
	printed := c.output.printed()
	return func(ctx, copying context.Context) (err error) {
		// A restored command does not print again what it printed before, so that must be stored first.
		if state.Output, err = c.output.awaitStored(copying, printed); err != nil {
			return err
		}
		return capture.Commit(ctx, copying, state)
	}
}

// cannotLeave says why the task can never go on from a snapshot, or returns nil.
func (c *command) cannotLeave() error {
	if c.taskSpec.SnapshotEvery == schemas.Off {
		return errors.New("snapshot_every is off")
	}
	return c.Snapshots.Unavailable()
}

// leave takes a last snapshot and closes the VM. If that fails, the command runs on.
func (c *command) leave(ctx, running context.Context) error {
	defer c.stall.suspend()()
	return c.Snapshots.Leave(ctx, running, maxIdleWait, c.prepareCommit)
}

// drain ends an attempt whose runner is stopping. It reports whether the VM is gone; if not, the command is yet to be told.
func (c *command) drain(ctx, running context.Context) (_ *attempt.Stop, left bool) {
	if c.taskSpec.SnapshotEvery == schemas.Off {
		return attempt.ErrDrained, false
	}
	switch err := c.leave(ctx, running); {
	case err == nil:
		return attempt.ErrDrained, true
	case running.Err() != nil, errors.Is(err, vm.ErrIdle):
		return nil, false // the command has ended by itself
	default:
		return &attempt.Stop{Outcome: schemas.OutcomeDrained, Message: fmt.Sprintf("%s, and took no snapshot (%v)", attempt.ErrDrained, err)}, false
	}
}

// immovable says why another try at a move would fail too.
type immovable struct{ error }

// move gives up the VM, to continue where there is room.
func (c *command) move(ctx, running context.Context, wants int64) (*attempt.Stop, error) {
	if err := c.cannotLeave(); err != nil {
		return nil, immovable{err}
	}
	grant := c.VM.Grant()
	if wants = min(wants, c.LargestRestorer(ctx)); wants <= grant {
		return nil, immovable{errors.New("no runner is larger")}
	}
	if err := c.leave(ctx, running); err != nil {
		return nil, err
	}
	c.wants = wants
	return &attempt.Stop{Outcome: schemas.OutcomeSuspended, Message: fmt.Sprintf("needs more than %s, and its runner has no room", schemas.Size(grant))}, nil
}

// stay leaves a command that cannot move with the memory that it has.
func (c *command) stay(running context.Context, why error) {
	if running.Err() == nil {
		c.Reports.Warn(fmt.Sprintf("memory stays at %s: its runner has no room, and it cannot move: %v", schemas.Size(c.VM.Grant()), why))
	}
	c.EndGrowth(running)
}
