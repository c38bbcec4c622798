package attempt

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/disk"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/telemetry"
	"github.com/rekindle-vm/rekindle/runner/internal/scratch"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

// checkpointRate bounds the synced writes that one task can cause in a second.
const checkpointRate = 50

// Checkpoints takes an attempt's checkpoints, one at a time.
//
// Its methods take two contexts. The second, call, may cancel the reading and storing of
// files. The write to the ledger uses the first, which is the attempt's: once that write
// is sent, only its answer tells which checkpoint the next one builds on.
type Checkpoints struct {
	*Attempt
	writer  *checkpoint.Writer
	limiter *rate.Limiter

	mu sync.Mutex
	// hasState is set once any attempt has committed a state.
	hasState bool
	// failing is set from a failure to the next success.
	failing bool
	// firstPause is how long the first scan of CommitLive may block the guest's writes. It is zero
	// unless the last call saw a steady trickle of writes, which would make an unpaused scan useless.
	firstPause time.Duration
}

func (a *Attempt) newCheckpoints(writer *checkpoint.Writer) *Checkpoints {
	return &Checkpoints{Attempt: a, writer: writer, limiter: rate.NewLimiter(checkpointRate, checkpointRate), hasState: a.Claim.State != nil}
}

// CommitState serves the guest's own call, and returns once state and files are durable.
func (c *Checkpoints) CommitState(ctx, call context.Context, state []byte) error {
	if name, found := c.Mask.Find(state); found {
		return fmt.Errorf("the state holds the value of secret %s, which must not be stored", name)
	}
	if err := c.limiter.Wait(call); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.commit(ctx, call, append([]byte{}, state...))
	if err == nil {
		c.hasState = true
	}
	return err
}

// CommitFiles commits the files, if they have changed, and leaves the state as it is.
func (c *Checkpoints) CommitFiles(ctx, call context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.commit(ctx, call, nil)
}

// CommitFilesIfStateless is CommitFiles, unless there is a state, which files saved at
// another moment would not match. It reports whether there is none. A failure is only a warning.
func (c *Checkpoints) CommitFilesIfStateless(ctx, call context.Context) (stateless bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.hasState {
		_ = c.commit(ctx, call, nil) // commit has reported any failure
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

func (c *Checkpoints) commit(ctx, call context.Context, state []byte) (err error) {
	defer c.Steps.Step(call, telemetry.Checkpoint)(&err)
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

// warn reports a failure. If automatic checkpoints fail several times in a row, it reports only the first.
func (c *Checkpoints) warn(call context.Context, err error, requested bool) {
	if call.Err() == nil && (requested || !c.failing) {
		c.failing = true
		c.Reports.Warn("checkpoint failed: " + err.Error())
	}
}

// recovered ends a run of failures, and clears their warning if the status still shows it.
func (c *Checkpoints) recovered() {
	if c.failing && c.policy.WarningsPersist {
		c.Reports.flush()
		c.Reports.SetMessage("")
	}
	c.failing = false
}

// record commits a draft in the ledger. Its files were read at the given time.
func (c *Checkpoints) record(ctx context.Context, state []byte, draft *checkpoint.Draft, read time.Time) error {
	c.Reports.flush() // so that events come in the order in which the task made them
	err := Retry(ctx, func() error { return c.Claim.CheckpointAsOf(ctx, state, draft.Ref, read) })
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
	_ = c.VM.ChangesCommitted(ctx)
}

// save stores what has changed since the last checkpoint. The task is frozen
// only while its changes are copied to the host, not while they are uploaded.
func (c *Checkpoints) save(ctx context.Context) (*checkpoint.Draft, error) {
	return c.saveScan(ctx, c.VM.Changes)
}

func (c *Checkpoints) saveScan(ctx context.Context, scan func(context.Context, io.Writer) error) (*checkpoint.Draft, error) {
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

// maxScans bounds one call of CommitLive.
const maxScans = 6

// ShortPause is how long a live checkpoint may always block the guest's writes.
const ShortPause = 200 * time.Millisecond

// CommitLive commits the files without freezing the VM, much as a VM is migrated live.
// A scan copies what has changed while the programs run on. If nothing was written
// meanwhile, that is the checkpoint. Otherwise it is staged, and once little enough is
// left, a last scan copies the rest with writes blocked. So every checkpoint is of one
// moment, which is what a database needs to recover.
//
// It reports false if more is left to read than fits in the pause.
func (c *Checkpoints) CommitLive(ctx, call context.Context, pause time.Duration) (saved bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	call, done := c.Within(call, c.TransferTimeout(), "the files were not saved")
	defer done()
	defer c.Steps.Step(call, telemetry.Checkpoint)(&err)

	limit, last := c.firstPause, proto.Scanned{}
	c.firstPause = 0
	for i := range maxScans {
		read := time.Now()
		draft, scanned, err := c.scanLive(call, limit)
		if err != nil {
			c.warn(call, err, false)
			return false, err
		}
		if i == 0 && draft.Changed && (limit > 0 || !scanned.Consistent) {
			c.firstPause = pauseAfter(scanned, ShortPause)
		}
		if scanned.Consistent && draft.Changed {
			err := c.record(ctx, nil, draft, read)
			return err == nil, err
		}
		if err := draft.Stage(call); err != nil {
			c.Log.Warn("leave dropped chunks to the next checkpoint", "error", err)
		}
		c.acknowledge(ctx)
		if !draft.Changed { // the writes were to files that are not saved
			c.recovered()
			return true, nil
		}
		if limit = pauseAfter(scanned, pause); limit == 0 && i > 0 && scanned.Reading > last.Reading*3/4 {
			break // the scans are not catching up
		}
		last = scanned
	}
	return false, nil
}

// pauseAfter returns how long the scan that follows one may block writes, or zero if it
// would need longer than pause. The time to walk the folders is always allowed, since every scan needs it.
func pauseAfter(scanned proto.Scanned, pause time.Duration) time.Duration {
	if pause = max(pause, scanned.Walking); scanned.Reading > pause {
		return 0
	}
	return 2 * (scanned.Walking + pause)
}

func (c *Checkpoints) scanLive(ctx context.Context, pause time.Duration) (draft *checkpoint.Draft, scanned proto.Scanned, err error) {
	draft, err = c.saveScan(ctx, func(ctx context.Context, w io.Writer) (err error) {
		scanned, err = c.VM.LiveChanges(ctx, w, pause)
		return err
	})
	return draft, scanned, err
}

// inMemory is how much a scanBuffer holds before it needs a file. Most checkpoints change little.
const inMemory = 64 << 10

// scanBuffer holds the changes that a scan found, on the host and up to a limit.
type scanBuffer struct {
	dir         string
	head        []byte
	tail        *os.File
	size, limit int64
}

// newScanBuffer can hold a whole disk's changes, with their framing.
func newScanBuffer(dir string, diskSize int64) *scanBuffer {
	return &scanBuffer{dir: dir, limit: diskSize + diskSize/8}
}

func (s *scanBuffer) Write(p []byte) (n int, err error) {
	if s.size += int64(len(p)); s.size > s.limit {
		return 0, errors.New("the changes are larger than the task's disk")
	}
	if s.size <= inMemory {
		s.head = append(s.head, p...)
		return len(p), nil
	}
	if s.tail == nil {
		if s.tail, err = scratch.File(s.dir); err != nil {
			return 0, bufferError(err)
		}
	}
	if n, err = s.tail.Write(p); err != nil {
		return n, bufferError(err)
	}
	return n, nil
}

// bufferError leaves out the host's path, since the task gets to read it.
func bufferError(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		err = disk.ErrFull
	} else if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("buffer changes on the runner: %w", err)
}

func (s *scanBuffer) reader() io.Reader {
	if s.tail == nil {
		return bytes.NewReader(s.head)
	}
	tail := io.NewSectionReader(s.tail, 0, s.size-int64(len(s.head)))
	return io.MultiReader(bytes.NewReader(s.head), bufio.NewReaderSize(tail, inMemory))
}

func (s *scanBuffer) discard() {
	if s.tail != nil {
		_ = s.tail.Close() // nothing in it is needed
	}
}
