// Package span times the parts of a VM's start, for code that knows nothing of tasks or of telemetry's set-up.
package span

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
)

// Start begins a span inside the context's own. Without one, it records nothing. It is made for defer:
//
//	defer span.Start(ctx, "configure")()
func Start(ctx context.Context, name string) (end func()) {
	_, span := trace.SpanFromContext(ctx).TracerProvider().Tracer("github.com/rekindle-vm/rekindle").Start(ctx, name)
	return func() { span.End() }
}

// Time runs f in a span.
func Time(ctx context.Context, name string, f func() error) error {
	defer Start(ctx, name)()
	return f()
}

// Set gives the context's own span an attribute.
func Set(ctx context.Context, key, value string) {
	trace.SpanFromContext(ctx).SetAttributes(attribute.String(key, value))
}
