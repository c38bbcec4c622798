// Package daemon assembles and runs Rekindle's daemons: a server, a runner, or
// both together with stores of their own.
package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/runner"
)

// Config holds the settings of every part. Each daemon reads those of its own parts.
type Config struct {
	// Dir holds the data of a runner, and of the built-in stores.
	Dir string
	Log *slog.Logger

	// Stores are external. StartDev runs its own in place of each empty URL.
	Stores     jobs.Config
	NATSListen string
	// These name the files from which Stores.TLS is made.
	StoreCA, StoreCert, StoreKey string

	// KeyFile holds the key of Runner and Stores. Without one, a runner keeps its own in Dir.
	KeyFile string
	// OldKeyFiles hold those that stored secrets may still be under.
	OldKeyFiles []string

	Listen          string
	Domain          string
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

	// mayEmulate is as in choose.Config. Only StartDev sets it.
	mayEmulate bool
}

// Daemon is a running server, runner, or both.
type Daemon struct {
	// URL is where its server listens, if it has one.
	URL string
	// NATSURL is where its built-in NATS listens, if it has one.
	NATSURL string
	// Driver is what its runner boots VMs with, if it has one.
	Driver string

	cfg     Config
	oldKeys []object.Key
	backend *jobs.Backend
	closers []func() error
	failed  chan struct{}
	fail    func()
	close   func() error
	// These follow their files, and are nil where there are none.
	tokens      *api.Tokens
	certificate atomic.Pointer[tls.Certificate]
	storeTLS    atomic.Pointer[tls.Config]
	// runnerPending keeps the server from reporting ready before its runner is.
	runnerPending atomic.Bool
}

// StartDev runs everything on one machine. It returns once a task could run.
func StartDev(ctx context.Context, cfg Config) (*Daemon, error) {
	cfg.mayEmulate = true
	// With no tokens, and its own NATS and API on loopback, only local users can submit.
	cfg.Runner.SingleUser = isLoopback(cfg.Listen) && isLoopback(cfg.NATSListen) && cfg.Stores.NATSURL == "" && cfg.TokenFile == ""
	if cfg.Runner.SingleUser && len(cfg.Runner.LocalImages) == 0 {
		cfg.Runner.LocalImages = []string{"/"}
	}
	return assemble(ctx, cfg, (*Daemon).checkServer, (*Daemon).checkRunner, (*Daemon).readKeyFiles, (*Daemon).watchCredentials, (*Daemon).lockDir, (*Daemon).useOwnKey,
		(*Daemon).startRedis, (*Daemon).startNATS, (*Daemon).connect, (*Daemon).startServer, (*Daemon).startRunner)
}

// startOnlyServer admits tasks and serves HTTP.
func startOnlyServer(ctx context.Context, cfg Config) (*Daemon, error) {
	return assemble(ctx, cfg, (*Daemon).checkServer, (*Daemon).readKeyFiles, (*Daemon).watchCredentials, (*Daemon).connect, (*Daemon).startServer)
}

// startOnlyRunner claims tasks and boots VMs.
func startOnlyRunner(ctx context.Context, cfg Config) (*Daemon, error) {
	return assemble(ctx, cfg, (*Daemon).checkRunner, (*Daemon).readKeyFiles, (*Daemon).watchCredentials, (*Daemon).lockDir, (*Daemon).useOwnKey, (*Daemon).connect, (*Daemon).startRunner)
}

func assemble(ctx context.Context, cfg Config, steps ...func(*Daemon, context.Context) error) (*Daemon, error) {
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	d := &Daemon{cfg: cfg, failed: make(chan struct{})}
	d.fail = sync.OnceFunc(func() { close(d.failed) })
	d.close = sync.OnceValue(func() (err error) {
		for _, closer := range slices.Backward(d.closers) {
			err = errors.Join(err, closer())
		}
		return err
	})
	for _, step := range steps {
		if err := step(d, ctx); err != nil {
			return nil, errors.Join(err, d.Close())
		}
	}
	return d, nil
}

// Failed is closed when a part has stopped by itself. Close then says why.
func (d *Daemon) Failed() <-chan struct{} { return d.failed }

// Close drains the runner, and then stops the other parts. It can be repeated.
func (d *Daemon) Close() error { return d.close() }

func (d *Daemon) onClose(closer func() error) { d.closers = append(d.closers, closer) }

// background runs a part until the daemon is closed.
func (d *Daemon) background(run func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() {
		err := run(ctx)
		if ctx.Err() == nil {
			d.fail()
		} else if errors.Is(err, context.Canceled) {
			err = nil
		}
		result <- err
	}()
	d.onClose(func() error {
		cancel()
		return <-result
	})
}

func (d *Daemon) stores() jobs.Config {
	stores := d.cfg.Stores
	if stores.Log = d.cfg.Log; d.cfg.Runner.Key != nil {
		stores.Keys = append([]object.Key{d.cfg.Runner.Key}, d.oldKeys...)
	}
	return stores
}

func (d *Daemon) connect(ctx context.Context) (err error) {
	if d.backend, err = jobs.Connect(ctx, d.stores()); err == nil {
		d.onClose(d.backend.Close)
	}
	return err
}
