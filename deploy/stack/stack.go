// Package stack assembles Rekindle's daemons: a server, a runner, or both
// together with stores of their own.
package stack

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/runner"
)

// Config holds the settings of every part. Each daemon reads those of its own parts.
type Config struct {
	// Dir holds the data of a runner, and of the built-in stores.
	Dir string
	Log *slog.Logger

	// Stores are external. Start runs its own in place of each empty URL.
	Stores     jobs.Config
	NATSListen string

	Listen          string
	TokenFile       string
	TLSCert, TLSKey string
	Upkeep          jobs.Upkeep

	Driver string
	// Templates is as in choose.Config.
	Templates string
	Runner    runner.Config
	// RunnerListen is where the runner serves its sandboxes; empty is a free loopback
	// port. Advertise is where servers reach that, if it is another address.
	RunnerListen, Advertise string

	// mayEmulate is as in drivers.Config. Only Start sets it.
	mayEmulate bool
}

// Stack is a running daemon.
type Stack struct {
	// URL is where its server listens, if it has one.
	URL string
	// NATSURL is where its built-in NATS listens, if it has one.
	NATSURL string
	// Driver is what its runner boots VMs with, if it has one.
	Driver string

	cfg     Config
	backend *jobs.Backend
	closers []func() error
	failed  chan struct{}
	fail    func()
	close   func() error
	// runnerPending keeps the server from reporting ready before its runner is.
	runnerPending atomic.Bool
}

// Start runs everything on one machine. It returns once a task could run.
func Start(ctx context.Context, cfg Config) (*Stack, error) {
	cfg.mayEmulate = true
	// Whoever can submit is then on this machine already.
	cfg.Runner.SingleUser = isLoopback(cfg.Listen) && isLoopback(cfg.NATSListen) && cfg.Stores.NATSURL == "" && cfg.TokenFile == ""
	if cfg.Runner.SingleUser && len(cfg.Runner.LocalImages) == 0 {
		cfg.Runner.LocalImages = []string{"/"}
	}
	return assemble(ctx, cfg, (*Stack).checkServer, (*Stack).checkRunner, (*Stack).lockDir,
		(*Stack).startRedis, (*Stack).startNATS, (*Stack).connect, (*Stack).startServer, (*Stack).startRunner)
}

// StartServer admits tasks and serves HTTP.
func StartServer(ctx context.Context, cfg Config) (*Stack, error) {
	return assemble(ctx, cfg, (*Stack).checkServer, (*Stack).connect, (*Stack).startServer)
}

// StartRunner claims tasks and boots VMs.
func StartRunner(ctx context.Context, cfg Config) (*Stack, error) {
	return assemble(ctx, cfg, (*Stack).checkRunner, (*Stack).lockDir, (*Stack).connect, (*Stack).startRunner)
}

func assemble(ctx context.Context, cfg Config, steps ...func(*Stack, context.Context) error) (*Stack, error) {
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	s := &Stack{cfg: cfg, failed: make(chan struct{})}
	s.fail = sync.OnceFunc(func() { close(s.failed) })
	s.close = sync.OnceValue(func() (err error) {
		for _, closer := range slices.Backward(s.closers) {
			err = errors.Join(err, closer())
		}
		return err
	})
	for _, step := range steps {
		if err := step(s, ctx); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

// Failed is closed when a part has stopped by itself. Close then says why.
func (s *Stack) Failed() <-chan struct{} { return s.failed }

// Close drains the runner, and then stops the other parts. It can be repeated.
func (s *Stack) Close() error { return s.close() }

func (s *Stack) onClose(closer func() error) { s.closers = append(s.closers, closer) }

// background runs a part until the stack is closed.
func (s *Stack) background(run func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() {
		err := run(ctx)
		if ctx.Err() == nil {
			s.fail()
		} else if errors.Is(err, context.Canceled) {
			err = nil
		}
		result <- err
	}()
	s.onClose(func() error {
		cancel()
		return <-result
	})
}

func (s *Stack) connect(ctx context.Context) (err error) {
	s.cfg.Stores.Log = s.cfg.Log
	if s.backend, err = jobs.Connect(ctx, s.cfg.Stores); err == nil {
		s.onClose(s.backend.Close)
	}
	return err
}
