// Package jobstest gives tests a real NATS and a real Redis of their own, which
// they can stop and start again.
package jobstest

import (
	"context"
	"flag"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/queue"
)

// Timeout is how long a test waits for something that should happen.
const Timeout = time.Minute

// MainWaiting is the TestMain of a package whose tests mostly wait on leases and
// timers. Unless -parallel is given, it runs n at once, however few the processors.
func MainWaiting(m *testing.M, n int) {
	if err := flag.Set("test.parallel", strconv.Itoa(n)); err != nil {
		panic(err)
	}
	m.Run()
}

// Key is the one that a backend's secrets are encrypted under.
var Key = object.Key("a key of thirty-two bytes for tests")

// Stores is one NATS server and one Redis server.
type Stores struct {
	NATS  *NATS
	Redis *Redis
}

// Start starts the stores, until the test ends.
func Start(t testing.TB) *Stores {
	t.Helper()
	return &Stores{NATS: StartNATS(t), Redis: StartRedis(t)}
}

// Config is how to reach the stores.
func (s *Stores) Config(t testing.TB) jobs.Config {
	return jobs.Config{
		NATSURL: s.NATS.URL, RedisURL: s.Redis.URL,
		Streams: queue.Sizing{Storage: 2 << 30},
		Keys:    []object.Key{Key},
		Log:     slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
}

// Connect opens a backend, until the test ends.
func Connect(t testing.TB, cfg jobs.Config) *jobs.Backend {
	t.Helper()
	b, err := jobs.Connect(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := b.Close(); err != nil {
			t.Error(err)
		}
	})
	return b
}

// Background runs a daemon's loop until the test ends, or until stop is called.
func Background(t testing.TB, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := run(ctx); err != nil && ctx.Err() == nil {
			t.Error(err)
		}
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	return stop
}

// Service starts the stores and a server's background work on them. The test
// can play the runner through the backend.
func Service(t testing.TB) (*jobs.Service, *jobs.Backend) {
	t.Helper()
	b := Connect(t, Start(t).Config(t))
	Background(t, func(ctx context.Context) error { return b.Serve(ctx, jobs.Upkeep{}) })
	return jobs.NewService(b), b
}

// Eventually polls until the condition holds, and fails the test if it never does.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Timeout); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
