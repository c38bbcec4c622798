package bench

import (
	"context"
	"testing"
	"time"

	"github.com/hibiken/asynq"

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
	redis := asynq.RedisClientOpt{Network: "unix", Addr: p.redis.Client.Options().Addr, PoolSize: 2 * workers}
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

func (q *queue) throughput() float64 {
	tasks := scaled(2000)
	defer q.await(q.started, tasks)
	return float64(tasks) * 1000 / timed(func() {
		inParallel(q.b, tasks, func(int) error { return q.publish() })
		q.await(q.finished, tasks)
	})
}

func BenchmarkQueue(b *testing.B) {
	p := startPlane(b)
	ours, theirs := p.rekindle(), p.asynq()
	latency := interleave(scaled(500), ours.latency, theirs.latency)
	compare("publish to start, simulated, ms", latency[0], latency[1], atMost(1.5))
	rate := interleave(scaled(5), ours.throughput, theirs.throughput)
	compare("tasks finished a second, simulated", rate[0], rate[1], atLeast(0.5))
}
