package telemetry_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/telemetry"
	"github.com/rekindle-vm/rekindle/schemas"
)

const publisher = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// process is a daemon whose part the test plays.
type process struct {
	*jobs.Backend
	service *jobs.Service
	t       *testing.T
	spans   *tracetest.SpanRecorder
}

func connect(t *testing.T, stores *jobstest.Stores, tracing bool) process {
	cfg, spans := stores.Config(t), tracetest.NewSpanRecorder()
	if tracing {
		cfg.Traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans), sdktrace.WithIDGenerator(telemetry.IDs{}))
	}
	b := jobstest.Connect(t, cfg)
	return process{b, jobs.NewService(b), t, spans}
}

func (p process) submit(id, queue, traceparent string) {
	if _, _, err := p.service.Submit(p.t.Context(), schemas.Task{ID: id, Image: "app", Queue: queue}, traceparent); err != nil {
		p.t.Fatal(err)
	}
}

func (p process) claim(id string) (claim *ledger.Claim) {
	task := must(p.Ledger.Get(p.t.Context(), id))
	by := ledger.Claimant{Token: ledger.NewToken(), Runner: "host-a", Lease: time.Hour, Memory: task.Memory}
	defer jobstest.Background(p.t, func(ctx context.Context) error {
		p.Schedule(ctx) // which ends a backoff
		return nil
	})()
	jobstest.Eventually(p.t, "the task may start", func() bool {
		claim, _ = p.Ledger.Claim(p.t.Context(), task.Ticket(), by)
		return claim != nil
	})
	return claim
}

func (p process) spanNames() string {
	var names []string
	for _, span := range p.spans.Ended() {
		names = append(names, span.Name())
	}
	return strings.Join(names, " ")
}

// scrape returns each series by its text, less the prefix.
func (p process) scrape() map[string]float64 {
	answer := httptest.NewRecorder()
	p.service.Metrics().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	series := map[string]float64{}
	for line := range strings.Lines(answer.Body.String()) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), " "); name != "#" {
			series[strings.TrimPrefix(name, "rekindle_")] = must(strconv.ParseFloat(value, 64))
		}
	}
	return series
}

func (p process) wantMetrics(want map[string]float64) {
	p.t.Helper()
	got := p.scrape()
	for name, value := range want {
		if have, found := got[name]; !found || have != value {
			p.t.Errorf("%s is %v (present: %t), want %v", name, have, found, value)
		}
	}
}

func TestTraces(t *testing.T) {
	t.Parallel()
	stores := jobstest.Start(t)
	unmasked := func(text string) string { return text }

	t.Run("a task with no publisher's trace gets one, for all its life", func(t *testing.T) {
		p := connect(t, stores, true)
		p.submit("own", "", "not a traceparent")
		must(p.claim("own").Finish(t.Context(), ledger.Ending{Outcome: schemas.OutcomeSetup}))
		must(p.claim("own").Finish(t.Context(), ledger.Ending{Outcome: schemas.OutcomeExit, ExitCode: new(1)}))
		must(p.service.Retry(t.Context(), "own", schemas.Overrides{}))
		must(p.service.Cancel(t.Context(), "own"))
		if got := p.spanNames(); got != "submit queue attempt backoff queue attempt queue" {
			t.Fatalf("spans are %s", got)
		}
		spans := p.spans.Ended()
		for _, span := range spans[1:] {
			if !span.Parent().Equal(spans[0].SpanContext().WithRemote(true)) || span.EndTime().Before(span.StartTime()) {
				t.Errorf("%s has parent %v, and lasts from %v to %v", span.Name(), span.Parent(), span.StartTime(), span.EndTime())
			}
		}
	})
	t.Run("the publisher's context reaches the task when nothing is exported", func(t *testing.T) {
		p := connect(t, stores, false)
		p.submit("plain", "", publisher)
		if got := p.Telemetry.Attempt(p.claim("plain").Entry, unmasked).Traceparent(); got != publisher {
			t.Errorf("traceparent is %q", got)
		}
	})
	t.Run("what the publisher has not sampled makes no span", func(t *testing.T) {
		p := connect(t, stores, true)
		p.submit("unsampled", "", strings.TrimSuffix(publisher, "01")+"00")
		claim := p.claim("unsampled")
		p.Telemetry.Attempt(claim.Entry, unmasked).Step(t.Context(), telemetry.Boot)(nil)
		must(claim.Finish(t.Context(), ledger.Ending{Outcome: schemas.OutcomeSucceeded}))
		if got := p.spanNames(); got != "" {
			t.Errorf("spans are %s", got)
		}
	})
	t.Run("a step's error is masked, and an interruption is no failure", func(t *testing.T) {
		p := connect(t, stores, true)
		p.submit("failing", "", publisher)
		steps := p.Telemetry.Attempt(p.claim("failing").Entry, strings.NewReplacer("hunter2", "***").Replace)
		err := errors.New("read hunter2.txt")
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		steps.Step(t.Context(), telemetry.Checkpoint)(&err)
		steps.Step(ended, telemetry.Checkpoint)(&err)
		spans := p.spans.Ended()
		if failed, cut := spans[2].Status(), spans[3].Status(); failed.Description != "read ***.txt" || cut.Code != codes.Unset {
			t.Errorf("statuses are %v and %v", failed, cut)
		}
		p.wantMetrics(map[string]float64{`step_failures_total{step="checkpoint"}`: 1})
	})
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	stores := jobstest.Start(t)
	p := connect(t, stores, false)
	// One name is a prefix of another, and they share an index.
	for id, queue := range map[string]string{"a": "gpu", "b": "gpu", "c": "gpu", "d": "gpu-2", "e": "default"} {
		p.submit(id, queue, "")
	}
	p.submit("a", "gpu", "") // the same task again
	must(p.claim("a").Finish(t.Context(), ledger.Ending{Outcome: schemas.OutcomeOOM}))
	must(p.service.Cancel(t.Context(), "b"))
	p.claim("e")
	runner := schemas.Runner{Name: "host-a", Queues: []string{"default"}, MemoryBytes: 8, FreeMemoryBytes: 6, MaxVMs: 4, VMs: 1}
	if err := errors.Join(p.Ledger.ReportRunner(t.Context(), runner, time.Hour), jobstest.Client(stores.Redis).ConfigSet(t.Context(), "maxmemory", "1gb").Err()); err != nil {
		t.Fatal(err)
	}

	p.wantMetrics(map[string]float64{
		`tasks_admitted_total`: 5, `attempts_total{outcome="oom"}`: 1, `attempts_total{outcome="lost"}`: 0, `tasks_ended_total{state="cancelled"}`: 1,
		`tasks{state="queued"}`: 2, `tasks{state="retrying"}`: 1, `tasks{state="running"}`: 1, `sandboxes{state="sleeping"}`: 0,
		`queue_depth{queue="gpu"}`: 2, `queue_depth{queue="gpu-2"}`: 1, `queue_depth{queue="default"}`: 0,
		`queue_runners{queue="gpu"}`: 0, `queue_runners{queue="default"}`: 1, `queue_age_seconds{queue="default"}`: 0,
		`runner_free_memory_bytes{runner="host-a"}`: 6, `runner_vms{runner="host-a"}`: 1,
		`store_up{store="redis"}`: 1, `store_up{store="nats"}`: 1, `storage_limit_bytes{store="redis"}`: 1 << 30,
		`storage_used_bytes{store="REKINDLE_CHUNKS"}`: 0,
	})
	before := must(p.Ledger.Get(t.Context(), "c")).Waited()
	age := time.Duration(p.scrape()[`queue_age_seconds{queue="gpu"}`] * float64(time.Second))
	if after := must(p.Ledger.Get(t.Context(), "c")).Waited(); age < before-2*time.Millisecond || age > after+2*time.Millisecond {
		t.Errorf("the queue's age is %s, while its oldest task has waited from %s to %s", age, before, after)
	}

	stores.Redis.Stop()
	p.wantMetrics(map[string]float64{`store_up{store="redis"}`: 0, `store_up{store="nats"}`: 1, `tasks_admitted_total`: 5})
	stores.NATS.Stop()
	p.wantMetrics(map[string]float64{`store_up{store="nats"}`: 0})
}
