package daemon

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/rekindle-vm/rekindle/jobs/telemetry"
)

// logging receives the flags that shape a daemon's log.
type logging struct{ format, level string }

func (l *logging) flags(f *pflag.FlagSet) {
	f.StringVar(&l.format, "log-format", "text", "`form` of log lines: text or json")
	f.StringVar(&l.level, "log-level", "info", "least `level` to log: info, warn or error")
}

func (l *logging) open(w io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(l.level)) != nil {
		return nil, fmt.Errorf("--log-level: %q is not info, warn or error", l.level)
	}
	switch options := (&slog.HandlerOptions{Level: level}); l.format {
	case "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	}
	return nil, fmt.Errorf("--log-format: %q is not text or json", l.format)
}

// flushTimeout is how long a stopping daemon waits for its collector.
const flushTimeout = 3 * time.Second

// startTraces exports spans as the OTEL_ variables say. The provider is nil if they ask for none.
// Tasks matter more than their traces, so a malformed variable is only logged.
func startTraces(ctx context.Context, service string, log *slog.Logger) (_ trace.TracerProvider, flush func()) {
	exporter, err := newExporter(ctx)
	if err != nil {
		log.Warn("traces are off", "error", err)
	}
	if exporter == nil || err != nil {
		return nil, func() {}
	}
	dropBadBatching(log)
	throttle := rate.Sometimes{Interval: time.Minute}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		throttle.Do(func() { log.Warn("cannot export traces", "error", err) })
	}))
	about, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", service)),
		resource.WithHost(), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		log.Warn("ignoring part of OTEL_RESOURCE_ATTRIBUTES", "error", err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(about), sdktrace.WithIDGenerator(telemetry.IDs{}))
	return provider, func() {
		ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			log.Warn("the last spans were not exported", "error", err)
		}
	}
}

// dropBadBatching unsets the numbers with which the SDK would panic, spin or take all memory.
func dropBadBatching(log *slog.Logger) {
	const most = 10_000_000
	for _, name := range []string{"OTEL_BSP_MAX_QUEUE_SIZE", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "OTEL_BSP_SCHEDULE_DELAY"} {
		value := os.Getenv(name)
		if n, err := strconv.Atoi(value); value != "" && (err != nil || n < 1 || n > most) {
			log.Warn("ignoring "+name, "error", fmt.Sprintf("%q is not a number from 1 to %d", value, most))
			_ = os.Unsetenv(name) // it never fails on Linux
		}
	}
}

// newExporter reads the variables that choose an exporter. The SDK reads the rest.
func newExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	name, endpoint := otlpSetting("ENDPOINT")
	switch kind := strings.ToLower(os.Getenv("OTEL_TRACES_EXPORTER")); {
	case strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true"), kind == "none", kind == "" && endpoint == "":
		return nil, nil
	case kind != "" && kind != "otlp":
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER: %q is not otlp or none", kind)
	}
	// The SDK would drop every span, or send them to its default address.
	if u, err := url.Parse(endpoint); endpoint != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		return nil, fmt.Errorf("%s: want a URL such as http://collector:4318", name)
	}
	switch name, protocol := otlpSetting("PROTOCOL"); cmp.Or(protocol, "http/protobuf") {
	case "http/protobuf":
		return otlptracehttp.New(ctx)
	case "grpc":
		return otlptracegrpc.New(ctx)
	default:
		return nil, fmt.Errorf("%s: %q is not http/protobuf or grpc", name, protocol)
	}
}

// otlpSetting prefers the variable for traces to the one for all signals.
func otlpSetting(suffix string) (name, value string) {
	if name = "OTEL_EXPORTER_OTLP_TRACES_" + suffix; os.Getenv(name) == "" {
		name = "OTEL_EXPORTER_OTLP_" + suffix
	}
	return name, os.Getenv(name)
}
