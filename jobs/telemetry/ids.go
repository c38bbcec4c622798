package telemetry

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
)

// IDs is the id generator for the OpenTelemetry SDK. It is random, except for an
// attempt's span, which one process may make after another has made its children.
type IDs struct{}

type spanIDKey struct{}

// NewIDs names the root of a trace.
func (g IDs) NewIDs(ctx context.Context) (id trace.TraceID, _ trace.SpanID) {
	_, _ = rand.Read(id[:]) // it never fails
	return id, g.NewSpanID(ctx, id)
}

// NewSpanID names a span.
func (IDs) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	id, chosen := ctx.Value(spanIDKey{}).(trace.SpanID)
	if !chosen {
		_, _ = rand.Read(id[:])
	}
	return id
}

// attemptID names the span of a task's newest attempt.
func attemptID(t *ledger.Entry) trace.SpanID {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d", t.Incarnation, len(t.Attempts)))
	return trace.SpanID(sum[:8])
}

// extract drops a malformed header, as W3C Trace Context asks.
func extract(traceparent string) context.Context {
	return propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": traceparent})
}

func inject(ctx context.Context) (traceparent string) {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier["traceparent"]
}
