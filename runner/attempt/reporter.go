package attempt

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/time/rate"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// reportRate and reportBurst limit one task's writes of progress and warnings.
	reportRate  = 10
	reportBurst = 50
	// maxPendingWarnings bounds those that wait to be written. More are dropped.
	maxPendingWarnings = 20
)

// Reporter writes progress and warnings to the ledger in the background, so that
// the task never waits for them. Of progress, the newest value wins.
type Reporter struct {
	*Attempt
	ctx     context.Context
	wake    chan struct{}
	stop    func()
	writing sync.Mutex // keeps writes in order

	mu      sync.Mutex
	pending reports
}

type reports struct {
	progress *schemas.Progress
	message  *string
	warnings []string
}

func (a *Attempt) startReporter(ctx context.Context) *Reporter {
	r := &Reporter{Attempt: a, ctx: ctx, wake: make(chan struct{}, 1)}
	open, stop := context.WithCancel(ctx)
	r.stop = stop
	go func() {
		for limiter := rate.NewLimiter(reportRate, reportBurst); limiter.Wait(open) == nil; {
			select {
			case <-open.Done():
			case <-r.wake:
				r.Flush()
			}
		}
	}()
	return r
}

// Progress reports how far the task says that it is.
func (r *Reporter) Progress(p schemas.Progress) {
	p.Message = r.Mask.String(p.Message)
	r.add(func(pending *reports) { pending.progress = &p })
}

// SetMessage says in the status what the attempt is waiting for. An empty message clears that.
func (r *Reporter) SetMessage(message string) {
	r.add(func(pending *reports) { pending.message = &message })
}

// Warn reports something that went wrong without ending the attempt.
func (r *Reporter) Warn(message string) {
	r.add(func(pending *reports) {
		if len(pending.warnings) < maxPendingWarnings {
			pending.warnings = append(pending.warnings, r.Mask.String(message))
		}
	})
}

func (r *Reporter) add(change func(*reports)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.pending)
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// Flush returns once all that was reported before it is written.
func (r *Reporter) Flush() {
	r.writing.Lock()
	defer r.writing.Unlock()
	r.mu.Lock()
	due := r.pending
	r.pending = reports{}
	r.mu.Unlock()

	if due.message != nil {
		r.write(func() error { return r.Claim.SetMessage(r.ctx, *due.message) })
	}
	for _, message := range due.warnings {
		r.write(func() error { return r.Claim.Warn(r.ctx, message) })
	}
	if due.progress != nil {
		r.write(func() error { return r.Claim.Progress(r.ctx, *due.progress) })
	}
}

func (r *Reporter) write(call func() error) {
	if err := Retry(r.ctx, call); errors.Is(err, ledger.ErrFenced) {
		r.Fence()
	}
}

func (r *Reporter) close() {
	r.stop()
	r.Flush()
}
