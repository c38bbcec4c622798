package bench

import (
	"bufio"
	"context"
	"errors"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

// A queue is a system under test, and its signals of a task's start and end.
type queue struct {
	b                 *testing.B
	publish           func() error
	started, finished chan struct{}
}

func newQueue(b *testing.B) *queue {
	return &queue{b: b, started: make(chan struct{}, 1<<20), finished: make(chan struct{}, 1<<20)}
}

func (p *plane) rekindle() *queue {
	q := newQueue(p.b)
	q.publish = p.publish
	p.subscribe(schemas.EventSucceeded, q.finished)
	p.addRunner("sim", workers, func(*sim.Guest) int {
		q.started <- struct{}{}
		return 0
	})
	return q
}

// asynq counts a task as finished when its handler is called, before it is acknowledged.
func (p *plane) asynq() *queue {
	q := newQueue(p.b)
	redis := asynq.RedisClientOpt{Network: "unix", Addr: jobstest.Client(p.redis).Options().Addr, PoolSize: 2 * workers}
	client := asynq.NewClient(redis)
	p.b.Cleanup(func() { check(p.b, client.Close()) })
	q.publish = func() error {
		_, err := client.Enqueue(asynq.NewTask("task", p.task))
		return err
	}
	server := asynq.NewServer(redis, asynq.Config{Concurrency: workers, TaskCheckInterval: time.Millisecond, LogLevel: asynq.ErrorLevel})
	check(p.b, server.Start(asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
		q.started <- struct{}{}
		q.finished <- struct{}{}
		return nil
	})))
	p.b.Cleanup(server.Shutdown)
	return q
}

// jetStream is the least that any queue on NATS can do: store a message, deliver it, and delete it.
func (p *plane) jetStream() *queue {
	q, ctx := newQueue(p.b), p.b.Context()
	stream, err := p.stream.CreateStream(ctx, jetstream.StreamConfig{Name: "bare", Retention: jetstream.WorkQueuePolicy, MaxBytes: 16 << 20})
	check(p.b, err)
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "bare"})
	check(p.b, err)
	consuming, err := consumer.Consume(func(msg jetstream.Msg) {
		q.started <- struct{}{}
		go func() {
			if msg.DoubleAck(ctx) == nil {
				q.finished <- struct{}{}
			}
		}()
	}, jetstream.PullMaxMessages(workers))
	check(p.b, err)
	p.b.Cleanup(consuming.Stop)
	q.publish = func() error {
		_, err := p.stream.Publish(ctx, "bare", p.task)
		return err
	}
	return q
}

func (q *queue) await(signal <-chan struct{}, n int) {
	for range n {
		select {
		case <-signal:
		case <-time.After(rig.Timeout):
			q.b.Fatal("a task is missing")
		}
	}
}

func (q *queue) latency() float64 {
	defer time.Sleep(10 * time.Millisecond) // for what follows a task's end
	defer q.await(q.finished, 1)
	return timed(func() {
		check(q.b, q.publish())
		q.await(q.started, 1)
	})
}

// burst is how many tasks are published at once.
const burst = 2000

func (q *queue) throughput(tasks int) float64 {
	defer q.await(q.started, tasks)
	return float64(tasks) * 1000 / timed(func() {
		inParallel(q.b, tasks, func(int) error { return q.publish() })
		q.await(q.finished, tasks)
	})
}

// peer runs another engine through the program in ./peers. It is nil if that engine's server is not installed.
func peer(b *testing.B, engine, server string) *queue {
	if _, err := exec.LookPath(server); err != nil {
		note("%s is NOT MEASURED: %v", engine, err)
		return nil
	}
	dir, err := os.MkdirTemp("", engine) // which PostgreSQL's user can reach
	check(b, err)
	cmd := exec.Command("go", "run", ".", engine, dir)
	cmd.Dir, cmd.Stderr = "peers", os.Stderr
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	check(b, errors.Join(inputErr, outputErr, cmd.Start()))
	b.Cleanup(func() {
		check(b, errors.Join(input.Close(), cmd.Wait()))
		rig.Eventually(b, "its server has ended", func() bool { return os.RemoveAll(dir) == nil })
	})
	q, signals := newQueue(b), bufio.NewReader(output)
	_, err = signals.ReadByte()
	check(b, err)
	go func() {
		for signal, err := signals.ReadByte(); err == nil; signal, err = signals.ReadByte() {
			map[byte]chan struct{}{'s': q.started, 'f': q.finished}[signal] <- struct{}{}
		}
	}()
	q.publish = func() error {
		_, err := input.Write([]byte{0})
		return err
	}
	return q
}

// BenchmarkQueue takes turns with one other engine at a time, since even an idle one costs the others.
func BenchmarkQueue(b *testing.B) {
	for _, other := range []struct {
		name          string
		start         func(*plane) *queue
		burst         int
		latency, rate float64
	}{
		{"asynq", (*plane).asynq, burst, 1.5, 0.5},
		{"River", func(p *plane) *queue { return peer(p.b, "river", "postgres") }, burst, 1, 1},
		{"Temporal", func(p *plane) *queue { return peer(p.b, "temporal", "temporal") }, burst / 5, 0.5, 2},
	} {
		b.Run(other.name, func(b *testing.B) {
			p := startPlane(b)
			ours, theirs := p.rekindle(), other.start(p)
			if theirs == nil {
				b.Skip("its server is not installed")
			}
			latency := interleave(scaled(500), ours.latency, theirs.latency)
			compare("publish to start, simulated, against "+other.name+", ms", latency[0], latency[1], atMost(other.latency))
			n := scaled(other.burst)
			rate := interleave(scaled(5), func() float64 { return ours.throughput(n) }, func() float64 { return theirs.throughput(n) })
			compare("tasks finished a second, simulated, against "+other.name, rate[0], rate[1], atLeast(other.rate))
		})
	}
}

// BenchmarkJetStream says how much of River's rate is left for anything that is built on NATS.
func BenchmarkJetStream(b *testing.B) {
	bare, river := startPlane(b).jetStream(), peer(b, "river", "postgres")
	if river == nil {
		b.Skip("its server is not installed")
	}
	n := scaled(burst)
	rate := interleave(scaled(5), func() float64 { return bare.throughput(n) }, func() float64 { return river.throughput(n) })
	note("messages a second through JetStream alone\t%s\tjobs through River\t%s", round(rate[0].median()), round(rate[1].median()))
}

// BenchmarkTaskCost says where the time of a burst of empty tasks goes.
func BenchmarkTaskCost(b *testing.B) {
	p := startPlane(b)
	q, parts := p.rekindle(), p.parts()
	q.throughput(scaled(burst))
	before := make([]time.Duration, len(parts))
	for i, part := range parts {
		before[i] = cpuTime(part.pid)
	}
	note("for each task of a burst\tms")
	note("elapsed\t%s", round(1000/q.throughput(scaled(burst))))
	for i, part := range parts {
		note("processor time of %s\t%s", part.name, round(millis(cpuTime(part.pid)-before[i])/float64(scaled(burst))))
	}
}
