package telemetry

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
)

const sandboxID = attribute.Key("rekindle.sandbox.id")

// Sandbox begins a span about a sandbox: inside the context's own, or else as a new trace.
func (r *Recorder) Sandbox(ctx context.Context, name, id string) (_ context.Context, end func()) {
	ctx, span := r.tracer.Start(ctx, name)
	span.SetAttributes(sandboxID.String(id))
	return ctx, func() { span.End() }
}

// Traceparent names the context's span. It is empty if there is none.
func Traceparent(ctx context.Context) string { return inject(ctx) }

// Continued has a handler's spans continue the trace that its caller names.
func Continued(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(propagation.TraceContext{}.Extract(r.Context(), propagation.HeaderCarrier(r.Header))))
	})
}
