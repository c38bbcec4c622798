package telemetry

import (
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

const taskID = attribute.Key("rekindle.task.id")

// Submit begins a task's trace, or continues its publisher's. It returns the
// traceparent to keep with the task.
func (r *Recorder) Submit(id, publisher string) (traceparent string, end func(*error)) {
	ctx, span := r.tracer.Start(extract(publisher), "submit", trace.WithSpanKind(trace.SpanKindServer), trace.WithAttributes(taskID.String(id)))
	return inject(ctx), func(err *error) {
		if *err != nil {
			span.SetStatus(codes.Error, "not admitted") // the reason may quote the spec
		}
		span.End()
	}
}

// Transition records a change of state that this process has committed.
func (r *Recorder) Transition(from schemas.State, t *ledger.Entry) {
	switch {
	case t.Sandbox != nil:
		if from == schemas.StateRunning {
			r.Log(t).Info("sandbox stopped", "state", t.State, "reason", t.Message)
		}
		return
	case from == "":
		r.admitted.Inc()
		r.Log(t).Info("task admitted", "owner", t.Owner, "queue", t.Queue)
	case t.State == schemas.StateRunning:
		r.steps.WithLabelValues("queue").Observe(t.Waited().Seconds())
		r.waited(t, len(t.Attempts)-1)
	case from == schemas.StateRunning:
		r.attempted(t)
	case t.State == schemas.StateCancelled:
		r.waited(t, len(t.Attempts))
		r.Log(t).Info("task cancelled while it waited")
	case t.State == schemas.StateFailed:
		r.Log(t).Info("task failed before it started", "reason", t.Message)
	case from == schemas.StateWaiting:
		r.Log(t).Info("task's wait is over")
	default:
		r.Log(t).Info("task retried")
	}
	if t.State.Final() {
		r.ended.WithLabelValues(string(t.State)).Inc()
	}
}

// Log returns a logger whose lines name a task and its trace, or a sandbox.
func (r *Recorder) Log(t *ledger.Entry) *slog.Logger {
	if t.Sandbox != nil {
		return r.log.With("sandbox", t.SandboxID())
	}
	if sc := trace.SpanContextFromContext(extract(t.Traceparent)); sc.IsValid() {
		return r.log.With("task", t.ID, "trace_id", sc.TraceID().String())
	}
	return r.log.With("task", t.ID)
}

// waited makes the spans of a wait that has just ended, and came after some attempts.
func (r *Recorder) waited(t *ledger.Entry, after int) {
	parent, ready := extract(t.Traceparent), t.Now.Add(-max(t.Waited(), 0))
	if after > t.RoundStart {
		if ended := t.Attempts[after-1].EndedAt; ready.After(ended) {
			name := "backoff"
			if t.Attempts[after-1].Outcome == schemas.OutcomeSuspended {
				name = "wait"
			}
			r.start(parent, name, t, ended).End(trace.WithTimestamp(ready))
		}
	}
	r.start(parent, "queue", t, ready, attribute.String("rekindle.queue", t.Queue)).End(trace.WithTimestamp(t.Now))
}

// attempted records the attempt that has just ended. Its runner has masked its message.
func (r *Recorder) attempted(t *ledger.Entry) {
	a := t.Attempts[len(t.Attempts)-1]
	r.attempts.WithLabelValues(string(a.Outcome)).Inc()
	r.Log(t).Info("attempt ended", "attempt", a.Number, "runner", a.Runner, "outcome", a.Outcome, "state", t.State, "reason", t.Message)

	span := r.start(context.WithValue(extract(t.Traceparent), spanIDKey{}, attemptID(t)), "attempt", t, a.StartedAt,
		attribute.String("rekindle.task.owner", t.Owner), attribute.String("rekindle.task.state", string(t.State)),
		attribute.String("rekindle.image", t.VM.Image), attribute.Int("rekindle.attempt", a.Number),
		attribute.String("rekindle.outcome", string(a.Outcome)), attribute.Int64("rekindle.resumed_from", a.ResumedFrom),
		attribute.String("rekindle.runner", a.Runner), attribute.String("rekindle.driver", a.Driver),
		attribute.Int64("rekindle.memory_bytes", a.MemoryBytes), attribute.Int64("rekindle.peak_memory_bytes", a.PeakMemoryBytes))
	if a.ExitCode != nil {
		span.SetAttributes(attribute.Int("process.exit.code", *a.ExitCode))
	}
	switch a.Outcome {
	case schemas.OutcomeSucceeded, schemas.OutcomeDrained, schemas.OutcomeSuspended, schemas.OutcomeCancelled:
	default:
		span.SetStatus(codes.Error, a.Message)
	}
	span.End(trace.WithTimestamp(a.EndedAt))
}

// start begins a span within a task's trace. Without one it would stand alone, so there is none.
func (r *Recorder) start(parent context.Context, name string, t *ledger.Entry, at time.Time, attrs ...attribute.KeyValue) trace.Span {
	if !trace.SpanContextFromContext(parent).IsValid() {
		return trace.SpanFromContext(parent)
	}
	_, span := r.tracer.Start(parent, name, trace.WithTimestamp(at), trace.WithAttributes(append(attrs, idOf(t))...))
	return span
}

func idOf(t *ledger.Entry) attribute.KeyValue {
	if t.Sandbox != nil {
		return sandboxID.String(t.SandboxID())
	}
	return taskID.String(t.ID)
}
