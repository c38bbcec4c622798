package attempt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// maxOutput is how much of a task's output is kept. Past it, the oldest goes.
	maxOutput = 16 << 20
	// outputRate is how many bytes a second a task may print, after its first maxOutput.
	outputRate = 4 << 20
)

// output carries a command's stdout and stderr to the logs stream.
type output struct {
	*Attempt
	stdout, stderr io.WriteCloser
	backlog        *backlog
	reports        *reporter
	done           chan struct{}

	// marks are cursors about a sixteenth of maxOutput apart, oldest first.
	marks    []uint64
	unmarked int
}

func (a *Attempt) startOutput(ctx context.Context, pulse *pulse, reports *reporter) *output {
	o := &output{Attempt: a, backlog: newBacklog(), reports: reports, done: make(chan struct{})}
	o.stdout = &streamWriter{w: a.mask.Writer(o.backlog.writer(schemas.Stdout)), pulse: pulse}
	o.stderr = &streamWriter{w: a.mask.Writer(o.backlog.writer(schemas.Stderr)), pulse: pulse}
	go func() {
		defer close(o.done)
		defer o.backlog.setLossy(true) // nobody empties it any more
		o.pump(ctx)
	}()
	return o
}

// close returns once all output is stored, or the attempt is abandoned.
func (o *output) close() {
	_ = errors.Join(o.stdout.Close(), o.stderr.Close()) // a backlog takes any write
	o.backlog.close()
	<-o.done
}

func (o *output) pump(ctx context.Context) {
	pace := rate.NewLimiter(outputRate, maxOutput)
	for n := 0; ; n++ {
		piece, ok := o.backlog.next()
		// A small piece costs NATS about as much as a large one.
		if !ok || pace.WaitN(ctx, max(len(piece.Data), maxPiece/4)) != nil {
			return
		}
		piece.Attempt = o.claim.Attempt()
		cursor, err := o.publish(ctx, n, piece)
		if err != nil {
			return
		}
		if dropped := o.backlog.setLossy(false); dropped > 0 {
			o.reports.warn(fmt.Sprintf("%d bytes of output were dropped while NATS was unreachable", dropped))
		}
		o.trim(ctx, cursor, len(piece.Data))
	}
}

func (o *output) publish(ctx context.Context, n int, piece schemas.Output) (uint64, error) {
	began := time.Now()
	return insistOn(ctx, func() (uint64, error) {
		// The stream cannot fence, so an attempt writes only while it knows that it owns the task.
		if err := o.lease.Await(ctx); err != nil {
			return 0, err
		}
		cursor, err := o.host.Backend.Queue.PublishOutput(ctx, &o.claim.Task.Record, n, piece)
		if err != nil && time.Since(began) > time.Second {
			o.backlog.setLossy(true)
		}
		return cursor, err
	})
}

// trim keeps the stored output near maxOutput.
func (o *output) trim(ctx context.Context, cursor uint64, size int) {
	const steps = 16
	if o.unmarked += size; o.unmarked < maxOutput/steps {
		return
	}
	o.marks, o.unmarked = append(o.marks, cursor), 0
	if len(o.marks) > steps {
		_ = o.host.Backend.Queue.TrimOutput(ctx, o.spec.ID, o.marks[0]) // the next trim makes up for a failed one
		o.marks = o.marks[1:]
	}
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
