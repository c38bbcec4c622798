package attempt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/disk"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/telemetry"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// checkpointRate bounds the synced writes that one task can cause in a second.
const checkpointRate = 50

// checkpoints takes an attempt's checkpoints, one at a time.
//
// Its methods take two contexts. The shorter may give up while the files are
// read and stored. The ledger's write runs on the attempt's own, since once it
// is sent, only its answer tells which checkpoint the next one builds on.
type checkpoints struct {
	*Attempt
	box     *vm.VM
	writer  *checkpoint.Writer
	reports *reporter
	pace    *rate.Limiter

	mu sync.Mutex
	// automatic ends when the task commits a state, which files saved at other
	// moments would not match.
	automatic bool
	// failing is set from a failure to the next success.
	failing bool
}

func (a *Attempt) newCheckpoints(box *vm.VM, writer *checkpoint.Writer, reports *reporter) *checkpoints {
	return &checkpoints{
		Attempt: a, box: box, writer: writer, reports: reports,
		pace:      rate.NewLimiter(checkpointRate, checkpointRate),
		automatic: a.spec.CheckpointEvery > 0 && a.claim.State == nil,
	}
}

// commitForTask serves the task's own call, and returns once state and files are durable.
func (c *checkpoints) commitForTask(ctx, call context.Context, state []byte) error {
	if name, found := c.mask.Find(state); found {
		return fmt.Errorf("the state holds the value of secret %s, which must not be stored", name)
	}
	if err := c.pace.Wait(call); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.commit(ctx, call, append([]byte{}, state...))
	if err == nil {
		c.automatic = false
	}
	return err
}

// commitOnTimer serves checkpoint_every while the command runs.
func (c *checkpoints) commitOnTimer(ctx, running context.Context, pulse *pulse) {
	for again := c.spec.CheckpointEvery > 0; again; {
		select {
		case <-running.Done():
			return
		case <-c.lease.After(running, time.Duration(c.spec.CheckpointEvery)):
		}
		release := pulse.excuse()
		again = c.commitAutomatic(ctx, running)
		release()
	}
}

// commitAutomatic reports whether checkpoints are still automatic.
func (c *checkpoints) commitAutomatic(ctx, call context.Context) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.automatic {
		_ = c.commit(ctx, call, nil) // it has warned, and no caller waits
	}
	return c.automatic
}

func (c *checkpoints) commit(ctx, call context.Context, state []byte) (err error) {
	defer c.steps.Step(call, telemetry.Checkpoint)(&err)
	read := time.Now()
	draft, err := c.save(call)
	if err != nil {
		c.warn(call, err, state != nil)
		return err
	}
	if state == nil && !draft.Changed {
		return nil
	}
	return c.record(ctx, state, draft, read)
}

// warn reports a failure. Of those that nobody asked for, only the first in a row is news.
func (c *checkpoints) warn(call context.Context, err error, asked bool) {
	if call.Err() == nil && (asked || !c.failing) {
		c.failing = true
		c.reports.warn("checkpoint failed: " + err.Error())
	}
}

// recovered withdraws the warning that a sandbox shows as its message.
func (c *checkpoints) recovered() {
	if c.failing && c.claim.Task.Sandbox != nil {
		c.reports.flush()
		c.reports.explain("")
	}
	c.failing = false
}

// record makes a draft, whose files were read at some time, the ledger's checkpoint.
func (c *checkpoints) record(ctx context.Context, state []byte, draft *checkpoint.Draft, read time.Time) error {
	c.reports.flush() // so that events come in the order in which the task made them
	err := insist(ctx, func() error { return c.claim.CheckpointAsOf(ctx, state, draft.Ref, read) })
	if errors.Is(err, ledger.ErrFull) {
		return errors.Join(err, draft.Discard(ctx))
	} else if err != nil {
		c.Fence() // whether it was committed is unknown, so the sweep decides what stays
		return err
	}
	if err := draft.Committed(ctx); err != nil {
		c.log.Warn("leave dropped chunks to the next sweep", "error", err)
	}
	c.recovered()
	c.acknowledge(ctx)
	return nil
}

// acknowledge tells the guest that its last scan is stored. If it misses that,
// it reports the same changes again.
func (c *checkpoints) acknowledge(ctx context.Context) {
	told, done := c.within(ctx, killPatience, "the guest did not answer")
	defer done()
	_ = c.box.ChangesCommitted(told)
}

// save stores what has changed since the last checkpoint. The task is frozen
// only while its changes go to the spool, not while they are uploaded.
func (c *checkpoints) save(ctx context.Context) (*checkpoint.Draft, error) {
	return c.saveScan(ctx, c.box.Changes)
}

func (c *checkpoints) saveScan(ctx context.Context, scan func(context.Context, io.Writer) error) (*checkpoint.Draft, error) {
	spool := newSpool(c.host.SpoolDir, int64(c.spec.Disk))
	defer spool.discard()
	if err := scan(ctx, spool); err != nil {
		return nil, fmt.Errorf("read changed files: %w", err)
	}
	return c.writer.Save(ctx, spool.reader())
}

// saveAtEnd saves the files of a task that is ending for good, and adds them to its ending.
// A task that will resume gets a last automatic checkpoint if it was drained.
func (c *checkpoints) saveAtEnd(ctx context.Context, ending ledger.Ending) ledger.Ending {
	call, done := c.within(ctx, c.transferLimit(), "the files were not saved")
	defer done()
	final, err := insistOn(ctx, func() (bool, error) { return c.claim.WouldEnd(ctx, ending) })
	if err != nil || !final {
		if ending.Outcome == schemas.OutcomeDrained {
			c.commitAutomatic(ctx, call)
		}
		return ending
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	draft, err := c.saveOnceThereIsRoom(call)
	switch _, lost := errors.AsType[*vm.LostError](err); {
	case err == nil:
		ending.Files = draft.Ref
	case (lost || isFull(err)) && ending.Outcome == schemas.OutcomeSucceeded:
		// Its work goes with the VM, so it has to be done again.
		ran := ending.Ran
		if ending = c.failure(ctx, err); !lost {
			ending = ledger.Ending{Outcome: schemas.OutcomeLost, Message: "its files were not saved: " + err.Error()}
		}
		ending.Ran = ran
	default:
		c.reports.warn("the task's last files were not saved: " + causeOr(call, err).Error())
	}
	return ending
}

// saveOnceThereIsRoom waits for a full store, since these files are the task's work.
func (c *checkpoints) saveOnceThereIsRoom(ctx context.Context) (_ *checkpoint.Draft, err error) {
	defer c.steps.Step(ctx, telemetry.Save)(&err)
	for {
		draft, err := c.save(ctx)
		if !isFull(err) {
			return draft, err
		}
		c.reports.explain("waiting for room to save its files: " + err.Error())
		select {
		case <-time.After(2 * time.Second):
		case <-c.cancelled.c:
			return nil, err
		case <-ctx.Done():
			return nil, err
		}
	}
}

func isFull(err error) bool {
	return errors.Is(err, checkpoint.ErrFull) || errors.Is(err, disk.ErrFull)
}
