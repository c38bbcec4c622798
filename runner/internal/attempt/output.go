package attempt

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// outputRate is how many bytes a second a task may print, after its first [jobs.MaxOutput].
	outputRate = 4 << 20
	// explainAfter is how long output waits before the task's status says why.
	explainAfter = 2 * time.Second
	// dropAfter is how long the output of a task that is being stopped waits for a full stream.
	dropAfter = 10 * time.Second
)

// output carries a command's stdout and stderr to the logs stream. While they
// cannot be stored, or a reader is far behind, the command waits as it would on a pipe.
type output struct {
	*Attempt
	stdout, stderr io.WriteCloser
	backlog        *backlog
	reports        *reporter
	done           chan struct{}

	// offset is how many bytes the task has written, in all its attempts.
	offset int64
	// unchecked is how much has been stored since room was last made.
	unchecked int
	// stuckSince is when storing began to fail, or zero.
	stuckSince time.Time
	explained  bool
}

func (a *Attempt) startOutput(ctx context.Context, pulse *pulse, reports *reporter) *output {
	o := &output{Attempt: a, backlog: newBacklog(), reports: reports, done: make(chan struct{})}
	o.stdout = &streamWriter{w: a.mask.Writer(o.backlog.writer(schemas.Stdout)), pulse: pulse}
	o.stderr = &streamWriter{w: a.mask.Writer(o.backlog.writer(schemas.Stderr)), pulse: pulse}
	go func() {
		defer close(o.done)
		o.pump(ctx)
	}()
	return o
}

// close returns the task's offset, once all output is stored or the attempt is abandoned.
func (o *output) close() int64 {
	_ = errors.Join(o.stdout.Close(), o.stderr.Close()) // a backlog takes any write
	o.backlog.close()
	<-o.done
	return o.offset
}

// pump empties the backlog until it is closed. Once ctx is done it stores nothing.
func (o *output) pump(ctx context.Context) {
	running, done := o.untilStopped(ctx)
	defer done()
	running, inTime := o.within(running, o.claim.TimeLeft(), "the task did not end")
	defer inTime()

	pace := rate.NewLimiter(outputRate, jobs.MaxOutput)
	for n := 0; ; n++ {
		piece, ok := o.backlog.next()
		if !ok {
			return
		}
		if n == 0 && o.claim.Attempt() > 1 {
			_ = insist(ctx, func() error { return o.begin(ctx) }) // fails only with the attempt
		}
		o.offset += int64(len(piece.Data))
		piece.Attempt, piece.Offset = o.claim.Attempt(), o.offset
		// A small piece costs NATS about as much as a large one.
		if pace.WaitN(ctx, max(len(piece.Data), maxPiece/4)) == nil {
			o.store(ctx, running, n, piece)
		}
	}
}

// begin finds where the output of the earlier attempts ended.
func (o *output) begin(ctx context.Context) error {
	task := o.claim.Task
	last, err := o.host.Backend.Queue.LastOutput(ctx, &task.Record)
	if o.offset = task.OutputEnd(o.claim.Attempt()); err != nil || last.Offset <= o.offset {
		return err
	}
	o.offset = last.Offset
	return o.claim.BeginOutput(ctx, o.offset)
}

// store tries until the piece is stored. Once running is done, the task has to end:
// it no longer waits for readers, nor for long for a full stream.
func (o *output) store(ctx, running context.Context, n int, piece schemas.Output) {
	for pause := 5 * time.Millisecond; ctx.Err() == nil; pause = min(2*pause, time.Second/2) {
		err := o.publish(ctx, n, piece, running.Err() != nil)
		switch {
		case err == nil:
			if o.stuckSince = (time.Time{}); o.explained {
				o.explained = false
				o.reports.explain("")
			}
			return
		case o.stuckSince.IsZero():
			o.stuckSince = time.Now()
		case running.Err() != nil && errors.Is(err, queue.ErrFull) && time.Since(o.stuckSince) > dropAfter:
			return // readers see the gap in the offsets
		case !o.explained && time.Since(o.stuckSince) > explainAfter:
			o.explained = true
			o.reports.explain(whyOutputWaits(err))
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

func (o *output) publish(ctx context.Context, n int, piece schemas.Output, stopping bool) error {
	// The stream cannot fence, so an attempt writes only while it knows that it owns the task.
	if err := o.lease.Await(ctx); err != nil {
		return err
	}
	record := &o.claim.Task.Record
	if o.unchecked > jobs.OutputStep {
		if err := o.host.Backend.MakeRoomForOutput(ctx, record); err != nil && !stopping {
			return err
		}
		o.unchecked = 0
	}
	err := o.host.Backend.Queue.PublishOutput(ctx, record, n, piece)
	if err == nil {
		o.unchecked += len(piece.Data) + 2*pieceCost
	}
	return err
}

func whyOutputWaits(err error) string {
	switch {
	case errors.Is(err, jobs.ErrReaderBehind):
		return "its output waits for a slow reader"
	case errors.Is(err, queue.ErrFull):
		return "its output waits for a server to make room in " + schemas.LogsStream
	}
	return "its output waits to be stored: " + err.Error()
}

// streamWriter counts each write as a sign of life.
type streamWriter struct {
	pulse *pulse
	mu    sync.Mutex // a guest that ignores SIGKILL may still be writing at Close
	w     io.WriteCloser
}

func (w *streamWriter) Write(p []byte) (int, error) {
	defer w.pulse.hold()()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.w.Write(p)
}

func (w *streamWriter) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.w.Close()
}
