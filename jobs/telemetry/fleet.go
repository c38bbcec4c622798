package telemetry

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
)

// scrapeTimeout is shorter than Prometheus's own, so that a store that hangs is reported as down.
const scrapeTimeout = 4 * time.Second

// Metrics serves what this process has counted.
func (r *Recorder) Metrics() http.Handler {
	return promhttp.HandlerFor(r.registry, promhttp.HandlerOpts{})
}

// FleetMetrics adds to Metrics the state of the whole fleet, as the stores have it at each scrape.
func (r *Recorder) FleetMetrics(l *ledger.Ledger, q *queue.Queue) http.Handler {
	stores := prometheus.NewRegistry()
	stores.MustRegister(fleet{l, q})
	return promhttp.HandlerFor(prometheus.Gatherers{r.registry, stores}, promhttp.HandlerOpts{})
}

var (
	tasksGauge     = gauge("tasks", "Tasks in each state.", "state")
	sandboxesGauge = gauge("sandboxes", "Sandboxes in each state.", "state")

	queueDepth   = gauge("queue_depth", "Tasks that wait, in a backoff too.", "queue")
	queueAge     = gauge("queue_age_seconds", "The longest that a waiting task has been ready to start.", "queue")
	queueRunners = gauge("queue_runners", "Live runners that take tasks from the queue.", "queue")

	runnerMemory = gauge("runner_memory_bytes", "Memory that the runner's tasks may ask for in total.", "runner")
	runnerFree   = gauge("runner_free_memory_bytes", "Memory that another task could have.", "runner")
	runnerVMs    = gauge("runner_vms", "VMs in use.", "runner")
	runnerMaxVMs = gauge("runner_max_vms", "The most VMs at once.", "runner")

	storeUp    = gauge("store_up", "1 if the store answered this scrape.", "store")
	storeUsed  = gauge("storage_used_bytes", "What Redis or a stream holds.", "store")
	storeLimit = gauge("storage_limit_bytes", "What Redis or a stream may hold, if it has a limit.", "store")
)

func gauge(name, help, label string) *prometheus.Desc {
	return prometheus.NewDesc("rekindle_"+name, help, []string{label}, nil)
}

type fleet struct {
	ledger *ledger.Ledger
	queue  *queue.Queue
}

// Describe says nothing, since a store that is down leaves its metrics out.
func (fleet) Describe(chan<- *prometheus.Desc) {}

func (f fleet) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	var reading sync.WaitGroup
	for store, read := range map[string]func(context.Context, samples) error{"redis": f.readLedger, "nats": f.readStreams} {
		reading.Go(func() {
			up := 0.0
			if read(ctx, out) == nil {
				up = 1
			}
			samples(out).add(storeUp, store, up)
		})
	}
	reading.Wait()
}

func (f fleet) readLedger(ctx context.Context, out samples) error {
	stats, err := f.ledger.Stats(ctx)
	if err != nil {
		return err
	}
	runners, err := f.ledger.Fleet(ctx)
	if err != nil {
		return err
	}
	for state, n := range stats.Tasks {
		out.add(tasksGauge, string(state), float64(n))
	}
	for state, n := range stats.Sandboxes {
		out.add(sandboxesGauge, string(state), float64(n))
	}
	for _, r := range runners {
		out.add(runnerMemory, r.Name, float64(r.MemoryBytes))
		out.add(runnerFree, r.Name, float64(r.FreeMemoryBytes))
		out.add(runnerVMs, r.Name, float64(r.VMs))
		out.add(runnerMaxVMs, r.Name, float64(r.MaxVMs))
		for _, name := range r.Queues {
			if _, busy := stats.Queues[name]; !busy {
				stats.Queues[name] = ledger.Backlog{}
			}
		}
	}
	for name, backlog := range stats.Queues {
		out.add(queueDepth, name, float64(backlog.Tasks))
		out.add(queueAge, name, backlog.Longest.Seconds())
		out.add(queueRunners, name, float64(len(runners.Serving(name))))
	}
	out.storage("redis", stats.UsedBytes, stats.MaxBytes)
	return nil
}

func (f fleet) readStreams(ctx context.Context, out samples) error {
	streams, err := f.queue.Usage(ctx)
	for _, s := range streams {
		out.storage(s.Stream, s.UsedBytes, s.MaxBytes)
	}
	return err
}

type samples chan<- prometheus.Metric

func (s samples) add(gauge *prometheus.Desc, label string, value float64) {
	s <- prometheus.MustNewConstMetric(gauge, prometheus.GaugeValue, value, label)
}

func (s samples) storage(store string, used, limit int64) {
	if s.add(storeUsed, store, float64(used)); limit > 0 {
		s.add(storeLimit, store, float64(limit))
	}
}
