package jobs

import (
	"context"
	"errors"
	"iter"
	"sync/atomic"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// A task's output is stored up to its newest MaxOutput bytes. Each follower records its
// cursor in the ledger, and the task blocks, as on a pipe, before unread output would be trimmed.
// Each piece carries its offset, so a reader that comes too late can tell how much it missed.
const (
	// MaxOutput is how much of a task's output is kept.
	MaxOutput = 16 << 20
	// maxUnread is how far a task may be ahead of a reader. The rest of MaxOutput is output
	// that was already read, and covers what was sent to a client but lost with its connection.
	maxUnread = 4 << 20
	// OutputStep is how much a runner may store between calls of [Backend.TrimOutput].
	OutputStep = 128 << 10
	// firstReaderGrace is how long a new task assumes that it has a reader, since its submitter may be about to follow it.
	firstReaderGrace = 3 * time.Second

	// cursorTTL is how long a reader's cursor outlives its server, and cursorTTLAfterBreak its connection.
	cursorTTL           = time.Minute
	cursorTTLAfterBreak = 10 * time.Second
)

// ErrReaderBehind means that a task must wait before it stores more output.
var ErrReaderBehind = errors.New("a reader of its output is behind")

// TrimOutput deletes what a task has stored beyond MaxOutput, except for what a reader
// has yet to get. It returns ErrReaderBehind if that is so much that the task should wait.
func (b *Backend) TrimOutput(ctx context.Context, r *ledger.Record) error {
	unread, slowest, err := b.unreadOutput(ctx, r)
	if err != nil {
		return err
	}
	if unread > OutputStep {
		// What is unread cannot be evicted, so less is allowed as the stream fills.
		used, size, err := b.Queue.Measure(ctx, schemas.LogsStream)
		if err != nil {
			return err
		}
		if unread > maxUnread || size > 0 && unread > (size-used)/4 {
			return ErrReaderBehind
		}
	}
	stored, err := b.Queue.OutputLog.Measure(ctx, r.ID, 0)
	if err == nil && stored.Bytes > MaxOutput+MaxOutput/16 {
		_, _, err = b.Queue.OutputLog.Trim(ctx, r.ID, MaxOutput, slowest)
	}
	return err
}

// unreadOutput returns how many bytes the slowest reader of a task has yet to get, and its cursor.
func (b *Backend) unreadOutput(ctx context.Context, r *ledger.Record) (bytes int64, slowest uint64, err error) {
	if slowest, err = b.slowestReader(ctx, r); err != nil || slowest == queue.NoLimit {
		return 0, slowest, err
	}
	unread, err := b.Queue.OutputLog.Measure(ctx, r.ID, slowest)
	return unread.Bytes, slowest, err
}

// slowestReader returns [queue.NoLimit] if a task's output has no reader.
func (b *Backend) slowestReader(ctx context.Context, r *ledger.Record) (uint64, error) {
	cursor, found, err := b.Ledger.SlowestReader(ctx, r.ID)
	if err == nil && !found && !awaitsReader(r) {
		return queue.NoLimit, nil
	}
	return cursor, err
}

func awaitsReader(r *ledger.Record) bool { return time.Since(r.CreatedAt).Abs() < firstReaderGrace }

// LogOptions select a task's output.
type LogOptions struct {
	// Follow waits for more, until the task or the attempt has ended.
	Follow bool
	// Attempt selects one attempt. Zero is all.
	Attempt int
	// After is the cursor of the last piece that the reader already has, and Offset, if
	// it is known, that piece's. Without it, all before a gap counts as lost.
	After  uint64
	Offset int64
}

// Logs replays a task's output. Where some is gone, the next piece says how much.
func (s *Service) Logs(ctx context.Context, id string, opts LogOptions) iter.Seq2[schemas.Output, error] {
	return func(yield func(schemas.Output, error) bool) {
		t, err := s.task(ctx, id)
		if err == nil && opts.Attempt > len(t.Attempts) && (t.State.Final() || !opts.Follow) {
			err = errorf(ErrNotFound, "task %q has no attempt %d: it has had %d", id, opts.Attempt, len(t.Attempts))
		}
		if err == nil {
			r := &outputReader{Backend: s.backend, LogOptions: opts, task: t, name: ledger.NewToken(), moved: make(chan struct{}, 1)}
			err = r.read(ctx, func(piece schemas.Output) bool { return yield(piece, nil) })
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(schemas.Output{}, classify(err))
		}
	}
}

var errStopped = errors.New("stopped by the caller")

// outputReader is one reading of a task's output. Its After and Offset advance as it goes.
type outputReader struct {
	*Backend
	LogOptions
	task *ledger.Entry

	// name identifies the reader in the ledger. Its cursor is recorded in the background, and at once when it has moved far.
	name   string
	cursor atomic.Uint64
	moved  chan struct{}
}

func (r *outputReader) read(ctx context.Context, visit func(schemas.Output) bool) (err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	end, ended := make(chan struct{}), r.task
	if r.awaitsMore() { // only a follower may block the task
		leave, trackErr := r.trackCursor(ctx)
		if trackErr != nil {
			return trackErr
		}
		defer func() { leave(err == nil) }()
		go func(t *ledger.Entry) {
			var err error
			if ended, err = r.awaitEnd(ctx, t); err != nil {
				cancel(err)
			} else {
				close(end)
			}
		}(r.task)
	} else {
		close(end)
	}
	if err := r.readPieces(ctx, end, visit); err != nil {
		if ctx.Err() != nil && !errors.Is(err, errStopped) {
			return context.Cause(ctx)
		}
		return err
	}
	// All that this record counts was stored before the stream's end was looked up.
	r.task = ended
	last := len(ended.Attempts)
	if r.Attempt > 0 {
		last = min(last, r.Attempt)
	}
	tail := schemas.Output{Attempt: last, Stream: schemas.Stdout, Data: []byte{}, Cursor: r.After, Offset: ended.OutputEnd(last)}
	if tail.Lost = r.lostBefore(tail.Offset); tail.Lost > 0 {
		visit(tail)
	}
	return nil
}

func (r *outputReader) readPieces(ctx context.Context, end <-chan struct{}, visit func(schemas.Output) bool) error {
	from, unreported, attempt := r.After, 0, 0
	if r.Offset == 0 && from > 0 {
		from-- // the piece at the cursor gives the offset, if it is still there
	}
	record := r.task.Record
	for piece, err := range r.Queue.Output(ctx, &record, from, end) {
		if err != nil {
			return err
		}
		selected := piece.Cursor > r.After && (r.Attempt == 0 || piece.Attempt == r.Attempt)
		start := piece.Offset - int64(len(piece.Data))
		opensAttempt := piece.Attempt > max(attempt, 1)
		if attempt = piece.Attempt; selected && (start > r.Offset || opensAttempt) {
			if r.task, err = r.Reread(ctx, r.task); err != nil { // for where its attempts' output begins
				return err
			}
			piece.Lost, piece.Repeats = r.lostBefore(start), r.task.RepeatsAt(piece.Attempt, start)
		}
		if r.After = piece.Cursor; r.Attempt == 0 || piece.Attempt <= r.Attempt {
			r.Offset = max(r.Offset, piece.Offset)
		}
		if piece.Offset = r.Offset; selected && !visit(piece) {
			return errStopped
		}
		r.cursor.Store(piece.Cursor)
		// A small piece takes up far more than its data.
		if unreported += len(piece.Data) + 256; unreported > OutputStep/2 {
			unreported = 0
			select {
			case r.moved <- struct{}{}:
			default:
			}
		}
	}
	return nil
}

// lostBefore is how many bytes of the selected output lie between the reader and an offset.
func (r *outputReader) lostBefore(offset int64) int64 {
	return max(offset-max(r.Offset, r.task.OutputEnd(max(r.Attempt-1, 0))), 0)
}

func (r *outputReader) awaitsMore() bool {
	attemptOver := r.Attempt > 0 && r.Attempt <= len(r.task.Attempts) && r.task.Attempts[r.Attempt-1].Outcome != ""
	return r.Follow && !r.task.State.Final() && !attemptOver
}

// awaitEnd returns the task once no more of the selected output will be written.
// A runner stores all of an attempt's output before it reports the attempt's end.
func (r *outputReader) awaitEnd(ctx context.Context, t *ledger.Entry) (*ledger.Entry, error) {
	err := r.follow(ctx, t, t.Events, func(e schemas.Event) bool {
		return r.Attempt == 0 || e.Type != schemas.EventRetrying && e.Type != schemas.EventWaiting || e.Attempt < r.Attempt
	})
	if err != nil {
		return nil, err
	}
	return r.Reread(ctx, t)
}

// trackCursor records the reader's cursor until leave is called, and a little longer if it may come back.
func (r *outputReader) trackCursor(ctx context.Context) (leave func(finished bool), _ error) {
	id := r.task.ID
	keep := func(ctx context.Context, ttl time.Duration) error {
		return r.Ledger.SetReaderCursor(ctx, id, r.name, r.cursor.Load(), ttl)
	}
	r.cursor.Store(r.After)
	if err := keep(ctx, cursorTTL); err != nil {
		return nil, err
	}
	ctx, left := context.WithoutCancel(ctx), make(chan time.Duration)
	go func() {
		// After a failure the recorded cursor is only older, until the next try.
		for {
			select {
			case ttl := <-left:
				_ = keep(ctx, ttl)
				close(left)
				return
			case <-r.moved:
			case <-time.After(cursorTTL / 3):
			}
			_ = keep(ctx, cursorTTL)
		}
	}()
	return func(finished bool) {
		if finished || r.farBehind(ctx, id) {
			left <- 0
		} else {
			left <- cursorTTLAfterBreak
		}
		<-left
	}, nil
}

// farBehind reports whether the follower is further behind than the task would have let it fall.
// Then it came late and left early, as under head(1), and the task must not wait for its return.
func (r *outputReader) farBehind(ctx context.Context, id string) bool {
	unread, err := r.Queue.OutputLog.Measure(ctx, id, r.cursor.Load())
	return err == nil && unread.Bytes > maxUnread+4*OutputStep
}
