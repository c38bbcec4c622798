// Package fleet runs a whole Rekindle deployment as processes on loopback, and
// breaks it on demand: a three-node JetStream cluster, a Redis primary with two
// replicas and three Sentinels, servers and runners. Both stores demand TLS and
// a password.
//
// Nothing that it starts outlives the process that started it.
package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// Config describes a fleet.
type Config struct {
	// Dir takes every node's data and log. It should be empty.
	Dir string
	// Programs is the folder into which Build has put [Programs].
	Programs         string
	Servers, Runners int
	// Runner is a runner's command line. The fleet adds --name, --dir, --key-file and the stores' flags.
	Runner []string
	// ServerFlags are further flags for each server.
	ServerFlags []string
	// AsInTheGuide gives Redis and Sentinel the timeouts of docs/fleet.md, and not ones that a short fault outlasts.
	AsInTheGuide bool
	// Simulated says that runners hold their VMs in their own process, and that
	// SIGUSR1 crashes one of those and SIGUSR2 freezes one for a while.
	Simulated bool
}

// Fleet is a running deployment.
type Fleet struct {
	NATS, Redis, Sentinels, Servers, Runners []*Node

	cfg       Config
	network   network
	keys      keys
	password  string
	links     []*Link
	listeners []net.Listener

	mu        sync.Mutex
	incidents []string
}

// Start starts a fleet, and returns once all of it is healthy.
func Start(ctx context.Context, cfg Config) (*Fleet, error) {
	f := &Fleet{cfg: cfg, network: newNetwork(), password: rand.Text()}
	if err := f.start(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("start a fleet in %s: %w", cfg.Dir, err), f.Close())
	}
	return f, nil
}

func (f *Fleet) start(ctx context.Context) (err error) {
	if f.cfg.Dir, err = filepath.Abs(f.cfg.Dir); err != nil {
		return err
	}
	if err := os.MkdirAll(f.cfg.Dir, 0o700); err != nil {
		return err
	}
	if f.keys, err = newKeys(f.cfg.Dir, f.network.hosts()); err != nil {
		return err
	}
	if err := errors.Join(f.planNATS(), f.planRedis()); err != nil {
		return err
	}
	if err := f.planDaemons(); err != nil {
		return err
	}
	return f.Up(ctx)
}

// Up starts every node of a fleet that is down, and returns once all are healthy.
func (f *Fleet) Up(ctx context.Context) error {
	if err := startAll(ctx, slices.Concat(f.NATS, f.Redis)); err != nil {
		return err
	}
	// A Sentinel that starts before the replicas takes ten seconds to find them.
	if err := poll(ctx, "the replicas", func(ctx context.Context) error { return f.replicated(ctx, f.Redis[0]) }); err != nil {
		return err
	}
	if err := errors.Join(startAll(ctx, f.Sentinels), f.AwaitRedis(ctx)); err != nil {
		return err
	}
	return startAll(ctx, slices.Concat(f.Servers, f.Runners))
}

// AwaitStores returns once every node of NATS and of Redis has caught up.
func (f *Fleet) AwaitStores(ctx context.Context) error {
	return errors.Join(f.awaitNATS(ctx), f.AwaitRedis(ctx))
}

// Runner returns the runner of that name, or nil.
func (f *Fleet) Runner(name string) *Node {
	if i := slices.IndexFunc(f.Runners, func(n *Node) bool { return n.Name == name }); i >= 0 {
		return f.Runners[i]
	}
	return nil
}

// Down stops every node in order, as for a backup.
func (f *Fleet) Down(ctx context.Context) {
	for _, tier := range [][]*Node{f.Runners, f.Servers, f.Sentinels, slices.Concat(f.Redis, f.NATS)} {
		var stopping sync.WaitGroup
		for _, n := range tier {
			stopping.Go(func() { n.Stop(ctx) })
		}
		stopping.Wait()
	}
}

func startAll(ctx context.Context, nodes []*Node) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, n := range nodes {
		group.Go(func() error { return n.Start(ctx) })
	}
	return group.Wait()
}

// Close ends every process and link. The runners get a chance to clear their VMs away.
func (f *Fleet) Close() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	for _, n := range slices.Concat(f.Runners, f.Servers) {
		n.Stop(ctx)
	}
	for _, n := range slices.Concat(f.Sentinels, f.Redis, f.NATS) {
		n.Kill()
	}
	for _, listener := range f.listeners {
		err = errors.Join(err, listener.Close())
	}
	for _, l := range f.links {
		l.close()
	}
	return err
}

// Incidents lists what nodes did that they never should: ending by themselves,
// failing to stop cleanly, or leaving a process behind.
func (f *Fleet) Incidents() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.incidents)
}

func (f *Fleet) report(format string, args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.incidents = append(f.incidents, fmt.Sprintf(format, args...))
}

// poll repeats a check until it passes. If ctx ends first, it says what was last wrong.
func poll(ctx context.Context, what string, check func(context.Context) error) error {
	for {
		try, cancel := context.WithTimeout(ctx, 5*time.Second)
		err := check(try)
		if cancel(); err == nil {
			return nil
		}
		if !Sleep(ctx, 200*time.Millisecond) {
			return fmt.Errorf("wait for %s: %w (%w)", what, err, context.Cause(ctx))
		}
	}
}

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
