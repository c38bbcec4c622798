package task

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/runner/attempt"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// outputRate is how many bytes a second a task may print, after its first [jobs.MaxOutput].
	outputRate = 4 << 20
	// messageAfter is how long output waits before the task's status says why.
	messageAfter = 2 * time.Second
	// dropAfter is how long the output of a task that is being stopped waits for a full stream.
	dropAfter = 10 * time.Second
)

// output carries a command's stdout and stderr to the logs stream. While they
// cannot be stored, or a reader is far behind, the command waits as it would on a pipe.
type output struct {
	*attempt.Attempt
	stdout, stderr io.Writer
	backlog        *backlog
	done           chan struct{}

	// from is where the command was in the task's output, if it was restored.
	from *saved
	// start is how many bytes the earlier attempts wrote. It is set before begun is closed.
	start int64
	begun chan struct{}
	// offset is how many bytes the task has written, in all its attempts.
	offset int64
	// unchecked is how much has been stored since the output was last trimmed.
	unchecked int
	// stuckSince is when storing began to fail, or zero.
	stuckSince time.Time
	messageSet bool
}

func startOutput(ctx context.Context, a *attempt.Attempt, stall *stallTimer, from *saved) *output {
	o := &output{Attempt: a, from: from, backlog: newBacklog(), begun: make(chan struct{}), done: make(chan struct{})}
	o.stdout = streamWriter{schemas.Stdout, o.backlog, stall}
	o.stderr = streamWriter{schemas.Stderr, o.backlog, stall}
	go func() {
		defer close(o.done)
		o.storeAll(ctx)
	}()
	return o
}

// close returns the task's offset, once all output is stored or the attempt is abandoned.
func (o *output) close() int64 {
	o.backlog.close()
	<-o.done
	return o.offset
}

// printed is how many bytes the command has printed in this attempt.
func (o *output) printed() int64 { return o.backlog.total() }

// awaitStored returns once that many of them are stored, and says where in the task's output they end.
func (o *output) awaitStored(ctx context.Context, printed int64) (offset int64, _ error) {
	if printed == 0 && o.from != nil { // the repeat has yet to begin
		return o.from.Output, nil
	}
	select {
	case <-o.begun:
		return o.start + printed, o.backlog.awaitDone(ctx, printed)
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

// storeAll empties the backlog until it is closed. Once ctx is done it stores nothing.
func (o *output) storeAll(ctx context.Context) {
	running, done := o.UntilStopped(ctx)
	defer done()
	running, inTime := o.Within(running, o.Claim.TimeLeft(), "the task did not end")
	defer inTime()

	limiter := rate.NewLimiter(outputRate, jobs.MaxOutput)
	if o.Claim.Attempt() > 1 {
		o.start, _ = attempt.RetryValue(ctx, func() (int64, error) { return o.begin(ctx) }) // fails only with the attempt
	}
	o.offset = o.start
	close(o.begun)
	for n := 0; ; n++ {
		piece, ok := o.backlog.next()
		if !ok {
			return
		}
		o.offset += int64(len(piece.Data))
		piece.Attempt, piece.Offset = o.Claim.Attempt(), o.offset
		// A small piece costs NATS about as much as a large one.
		if limiter.WaitN(ctx, max(len(piece.Data), maxPiece/4)) == nil {
			o.store(ctx, running, n, piece)
		}
		o.backlog.markDone(piece)
	}
}

// begin finds where the output of the earlier attempts ended. It records that, and how much of it a restored command goes back over.
func (o *output) begin(ctx context.Context) (start int64, _ error) {
	task := o.Claim.Entry
	last, err := o.Host.Backend.Queue.LastOutput(ctx, &task.Record)
	known := task.OutputEnd(o.Claim.Attempt())
	start, repeats := max(last.Offset, known), int64(0)
	if o.from != nil {
		repeats = max(start-o.from.Output, 0)
	}
	if err != nil || start == known && repeats == 0 {
		return start, err
	}
	return start, o.Claim.BeginOutput(ctx, start, repeats)
}

// store tries until the piece is stored. Once running is done, the task has to end:
// it no longer waits for readers, nor for long for a full stream.
func (o *output) store(ctx, running context.Context, n int, piece schemas.Output) {
	for pause := 5 * time.Millisecond; ctx.Err() == nil; pause = min(2*pause, time.Second/2) {
		err := o.publish(ctx, n, piece, running.Err() != nil)
		switch {
		case err == nil:
			o.stuckSince = time.Time{}
			if o.messageSet {
				o.messageSet = false
				o.Reports.SetMessage("")
			}
			return
		case o.stuckSince.IsZero():
			o.stuckSince = time.Now()
		case running.Err() != nil && errors.Is(err, queue.ErrFull) && time.Since(o.stuckSince) > dropAfter:
			return // readers see the gap in the offsets
		case !o.messageSet && time.Since(o.stuckSince) > messageAfter:
			o.messageSet = true
			o.Reports.SetMessage(outputWaitMessage(err))
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

func (o *output) publish(ctx context.Context, n int, piece schemas.Output, stopping bool) error {
	// The stream cannot fence, so an attempt writes only while it knows that it owns the task.
	if err := o.Lease.Await(ctx); err != nil {
		return err
	}
	record := &o.Claim.Entry.Record
	if o.unchecked > jobs.OutputStep {
		if err := o.Host.Backend.TrimOutput(ctx, record); err != nil && !stopping {
			return err
		}
		o.unchecked = 0
	}
	err := o.Host.Backend.Queue.PublishOutput(ctx, record, n, piece)
	if err == nil {
		o.unchecked += len(piece.Data) + 2*pieceCost
	}
	return err
}

func outputWaitMessage(err error) string {
	switch {
	case errors.Is(err, jobs.ErrReaderBehind):
		return ledger.OutputWaits + "for a slow reader"
	case errors.Is(err, queue.ErrFull):
		return ledger.OutputWaits + "for a server to make room in " + schemas.LogsStream
	}
	return ledger.OutputWaits + "to be stored: " + err.Error()
}

// streamWriter puts one stream into the backlog, and counts each write as a sign of life.
type streamWriter struct {
	stream  string
	backlog *backlog
	stall   *stallTimer
}

func (w streamWriter) Write(p []byte) (int, error) {
	defer w.stall.hold()()
	for part := range slices.Chunk(p, maxPiece) {
		w.backlog.add(w.stream, part)
	}
	return len(p), nil
}
