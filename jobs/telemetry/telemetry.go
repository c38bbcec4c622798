// Package telemetry turns what happens to tasks into spans, metrics and log lines.
//
// A trace begins at admission, whose span's context is kept in the task's record.
// The spans of waits and attempts are made from the ledger's transitions, by
// whichever process commits them, so a runner that dies leaves no hole. Only the
// steps inside an attempt are timed by its runner.
package telemetry

import (
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/rekindle-vm/rekindle/schemas"
)

// seconds are histogram buckets, from a warm start to a day's run.
var seconds = []float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 4 * 3600, 24 * 3600}

// Recorder is one process's telemetry. It is safe for concurrent use.
type Recorder struct {
	log     *slog.Logger
	tracer  trace.Tracer
	tracing bool

	registry        *prometheus.Registry
	admitted        prometheus.Counter
	ended, attempts *prometheus.CounterVec
	failedSteps     *prometheus.CounterVec
	starts, steps   *prometheus.HistogramVec
}

// New returns a recorder. With a nil provider it makes no spans; any other must
// draw its ids from [IDs].
func New(provider trace.TracerProvider, log *slog.Logger) *Recorder {
	r := &Recorder{log: log, tracer: noop.Tracer{}, tracing: provider != nil, registry: prometheus.NewRegistry()}
	if r.tracing {
		r.tracer = provider.Tracer("github.com/rekindle-vm/rekindle")
	}
	r.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(r.registry)

	r.admitted = add.NewCounter(prometheus.CounterOpts{Name: "rekindle_tasks_admitted_total", Help: "New tasks."})
	r.ended = counter(add, "rekindle_tasks_ended_total", "Tasks that reached a final state.", "state",
		schemas.StateSucceeded, schemas.StateFailed, schemas.StateCancelled)
	r.attempts = counter(add, "rekindle_attempts_total", "Attempts of tasks that ended.", "outcome",
		schemas.OutcomeSucceeded, schemas.OutcomeExit, schemas.OutcomeOOM, schemas.OutcomeStalled, schemas.OutcomeLost,
		schemas.OutcomeDrained, schemas.OutcomeSuspended, schemas.OutcomeSetup, schemas.OutcomeTimeout, schemas.OutcomeCancelled)
	r.failedSteps = counter(add, "rekindle_step_failures_total", "Steps of attempts that failed.", "step", Image, Boot, Checkpoint, Snapshot, Restore, Save)
	r.starts = add.NewHistogramVec(prometheus.HistogramOpts{
		Name: "rekindle_start_latency_seconds", Help: "From a task being ready to its VM being so: queue, image and boot.", Buckets: seconds,
	}, []string{"queue"})
	r.steps = add.NewHistogramVec(prometheus.HistogramOpts{
		Name: "rekindle_step_duration_seconds", Help: "Steps of attempts that were completed.", Buckets: seconds,
	}, []string{"step"})
	return r
}

// CountOtherLedgers reports how many other ledgers have data in this one's stores.
func (r *Recorder) CountOtherLedgers(count func() int) {
	promauto.With(r.registry).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "rekindle_other_ledgers", Help: "Other ledgers that have data in NATS or the bucket. While there is one, nothing is swept.",
	}, func() float64 { return float64(count()) })
}

// CountMissingReplicas reports how many of Redis's replicas the ledger is going on without.
func (r *Recorder) CountMissingReplicas(count func() int) {
	promauto.With(r.registry).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "rekindle_redis_replicas_missing", Help: "Replicas that Sentinel knows of, and that did not confirm this daemon's last call to Redis.",
	}, func() float64 { return float64(count()) })
}

// counter starts each of its series at zero, or Prometheus would miss the first increase.
func counter[T ~string](add promauto.Factory, name, help, label string, values ...T) *prometheus.CounterVec {
	c := add.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	for _, value := range values {
		c.WithLabelValues(string(value))
	}
	return c
}
