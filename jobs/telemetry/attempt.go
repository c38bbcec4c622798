package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
)

// Step is a part of an attempt that its runner times.
type Step string

// The steps of an attempt.
const (
	Image      Step = "image"      // pull and convert it, or find it cached
	Boot       Step = "boot"       // start the VM, and restore its files
	Run        Step = "run"        // the command
	Checkpoint Step = "checkpoint" // read, store and commit the changes
	Snapshot   Step = "snapshot"   // store and commit a capture of the whole VM
	Restore    Step = "restore"    // start the VM from a snapshot
	Save       Step = "save"       // store the files of a task that is ending for good
)

// Attempt times the steps of one claim.
type Attempt struct {
	recorder *Recorder
	entry    *ledger.Entry
	parent   context.Context
	// wake is the parent of the steps that start a sandbox. Its later ones are in no trace.
	wake  context.Context
	ready time.Time // when the task could have started, on this host's clock
	mask  func(string) string
}

// Attempt begins on a task or a sandbox that was just claimed. Every error's text passes through mask.
func (r *Recorder) Attempt(e *ledger.Entry, mask func(string) string) *Attempt {
	a := &Attempt{recorder: r, entry: e, parent: extract(e.Traceparent), ready: time.Now().Add(-e.Waited()), mask: mask}
	if sc := trace.SpanContextFromContext(a.parent); sc.IsValid() && r.tracing {
		a.parent = trace.ContextWithSpanContext(a.parent, sc.WithSpanID(attemptID(e)))
	}
	return a
}

// StartedBy places the start of a sandbox in the trace of the call that asked for it.
func (a *Attempt) StartedBy(traceparent string) { a.wake = extract(traceparent) }

// Traceparent places the task's own spans under this attempt. It is empty if there is no trace.
func (a *Attempt) Traceparent() string { return inject(a.parent) }

// Step times a step, and is made for defer:
//
//	defer a.Step(ctx, telemetry.Boot)(&err)
//
// An error once ctx has ended is an interruption, and not a failure.
func (a *Attempt) Step(ctx context.Context, step Step) (end func(*error)) {
	_, end = a.Enter(ctx, step)
	return end
}

// Enter is Step, and also returns a context in which spans are parts of the step.
func (a *Attempt) Enter(ctx context.Context, step Step) (_ context.Context, end func(*error)) {
	r, began, parent := a.recorder, time.Now(), a.parent
	if a.wake != nil && (step == Image || step == Boot || step == Restore) {
		parent = a.wake
	}
	if step == Run {
		r.starts.WithLabelValues(a.entry.Queue).Observe(began.Sub(a.ready).Seconds())
	}
	span := r.start(parent, string(step), a.entry, began)
	return trace.ContextWithSpan(ctx, span), func(err *error) {
		switch {
		case err == nil || *err == nil:
			r.steps.WithLabelValues(string(step)).Observe(time.Since(began).Seconds())
		case ctx.Err() == nil:
			r.failedSteps.WithLabelValues(string(step)).Inc()
			span.SetStatus(codes.Error, a.mask((*err).Error()))
		}
		span.End()
	}
}
