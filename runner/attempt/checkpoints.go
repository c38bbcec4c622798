package attempt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/time/rate"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/telemetry"
	"github.com/rekindle-vm/rekindle/runner/internal/lock"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

// checkpointRate bounds the synced writes that one task can cause in a second.
const checkpointRate = 50

// Checkpoints takes an attempt's checkpoints, one at a time.
//
// Its methods take two contexts. The second, copying, may cancel the reading and storing of
// files. The write to the ledger uses the first, which is the attempt's: once that write
// is sent, only its answer tells which checkpoint the next one builds on.
type Checkpoints struct {
	*Attempt
	writer  *checkpoint.Writer
	limiter *rate.Limiter

	mu lock.Lock
	// hasState is set once any attempt has committed a state.
	hasState bool
	// taken counts the signals that go with the state which is being committed.
	taken map[string]int
	// failing is set from a failure to the next success.
	failing bool
	// firstWriteBlock is how long the first scan of CommitLive may block the guest's writes. It is zero
	// unless the last call saw a steady trickle of writes, which would make a scan that blocks none useless.
	firstWriteBlock time.Duration
}

func (a *Attempt) newCheckpoints(writer *checkpoint.Writer) *Checkpoints {
	return &Checkpoints{Attempt: a, writer: writer, mu: lock.New(), limiter: rate.NewLimiter(checkpointRate, checkpointRate), hasState: a.Claim.State != nil}
}

// CommitState serves the guest's own call, and returns once state and files are durable.
func (c *Checkpoints) CommitState(ctx, copying context.Context, state []byte) error {
	return c.CommitStateAndSignals(ctx, copying, state, nil)
}

// CommitStateAndSignals is CommitState for a program that has taken so many signals of each name.
func (c *Checkpoints) CommitStateAndSignals(ctx, copying context.Context, state []byte, taken map[string]int) error {
	if name, found := c.Mask.Find(state); found {
		return fmt.Errorf("the state holds the value of secret %s, which must not be stored", name)
	}
	if err := c.limiter.Wait(copying); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.taken = taken
	err := c.commit(ctx, copying, append([]byte{}, state...))
	if err == nil {
		c.hasState = true
	}
	return err
}

// CommitFiles commits the files, if they have changed, and leaves the state as it is.
func (c *Checkpoints) CommitFiles(ctx, copying context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.commit(ctx, copying, nil)
}

// AutoCheckpoint is CommitFiles, unless there is a state, which files saved at
// another moment would not match. It reports whether there is none. A failure is only a warning.
func (c *Checkpoints) AutoCheckpoint(ctx, copying context.Context) (stateless bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.hasState {
		_ = c.commit(ctx, copying, nil) // commit has reported any failure
	}
	return !c.hasState
}

// StoreFinalFiles stores the files without committing them, for the attempt's ending to name.
func (c *Checkpoints) StoreFinalFiles(ctx context.Context) (checkpoint.Ref, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	draft, err := c.save(ctx)
	if err != nil {
		return "", err
	}
	return draft.Ref, nil
}

func (c *Checkpoints) commit(ctx, copying context.Context, state []byte) (err error) {
	defer c.Steps.Step(copying, telemetry.Checkpoint)(&err)
	read := time.Now()
	draft, err := c.save(copying)
	if err != nil {
		c.warn(copying, err, state != nil)
		return err
	}
	if state == nil && !draft.Changed {
		return nil
	}
	return c.record(ctx, state, draft, read)
}

// warn reports a failure. If automatic checkpoints fail several times in a row, it reports only the first.
func (c *Checkpoints) warn(copying context.Context, err error, requested bool) {
	if copying.Err() == nil && (requested || !c.failing) {
		c.failing = true
		c.Reports.Warn("checkpoint failed: " + err.Error())
	}
}

// recovered ends a run of failures, and clears their warning if the status still shows it.
func (c *Checkpoints) recovered() {
	if c.failing && c.policy.WarningsPersist {
		c.Reports.Flush()
		c.Reports.SetMessage("")
	}
	c.failing = false
}

// record commits a draft in the ledger. Its files were read at the given time.
func (c *Checkpoints) record(ctx context.Context, state []byte, draft *checkpoint.Draft, read time.Time) error {
	c.Reports.Flush() // so that events come in the order in which the task made them
	err := Retry(ctx, func() error { return c.Claim.CheckpointAsOf(ctx, state, c.taken, draft.Ref, read) })
	if errors.Is(err, ledger.ErrFull) {
		return errors.Join(err, draft.Discard(ctx))
	} else if err != nil {
		c.Fence() // whether it was committed is unknown, so the sweep decides what stays
		return err
	}
	if err := draft.Committed(ctx); err != nil {
		c.Log.Warn("leave dropped chunks to the next sweep", "error", err)
	}
	c.recovered()
	c.acknowledge(ctx)
	return nil
}

// acknowledge tells the guest that its last scan is stored. If it misses that,
// it reports the same changes again.
func (c *Checkpoints) acknowledge(ctx context.Context) {
	ctx, done := c.Within(ctx, AnswerTimeout, "the guest did not answer")
	defer done()
	_ = c.VM.AckChanges(ctx)
}

// save stores what has changed since the last checkpoint. The task is frozen
// only while its changes are copied to the host, not while they are uploaded.
func (c *Checkpoints) save(ctx context.Context) (*checkpoint.Draft, error) {
	return c.saveScan(ctx, c.VM.Changes)
}

func (c *Checkpoints) saveScan(ctx context.Context, scan func(context.Context, io.Writer) error) (*checkpoint.Draft, error) {
	if err := c.catchUpOnLoans(ctx); err != nil {
		return nil, err
	}
	changes := newScanBuffer(c.Host.ScratchDir, int64(c.Spec.Disk))
	defer func() { changes.discard() }()
	err := scan(ctx, changes)
	for errors.Is(err, vm.ErrInterrupted) { // the guest reports the same changes again
		changes.discard()
		changes = newScanBuffer(c.Host.ScratchDir, int64(c.Spec.Disk))
		err = scan(ctx, changes)
	}
	if err != nil {
		return nil, fmt.Errorf("read changed files: %w", err)
	}
	return c.writer.Save(ctx, changes.reader())
}
