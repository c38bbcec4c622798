// Package runner claims tasks and hosts sandboxes, each in a VM of its own.
package runner

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/runner/attempt"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/image"
	"github.com/rekindle-vm/rekindle/runner/internal/secrets"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/runner/sandbox"
)

// Runner runs the VMs of one host.
type Runner struct {
	cfg      Config
	backend  *jobs.Backend
	log      *slog.Logger
	host     *attempt.Host
	intake   *queue.Intake
	capacity *capacity
	// residents is nil unless sandboxes may rest.
	residents *residents
	// peers is nil without a key.
	peers *diskPeers

	// lifetime ends when the runner exits. That is after the drain, through which leases must be renewed.
	lifetime      context.Context
	exit          context.CancelCauseFunc
	stopAccepting func() error

	running      sync.WaitGroup
	draining     chan struct{}
	heartbeatNow chan struct{} // asks for a heartbeat ahead of time
	placing      sync.Map      // the tickets of sandboxes that are being claimed
	placements   atomic.Int32  // how many there are

	mu       sync.Mutex
	attempts map[*ledger.Claim]*attempt.Attempt
	// sandboxes are by id. A stale attempt may linger beside the live one.
	sandboxes map[string][]*sandbox.Sandbox
}

// New joins the fleet. The caller must go on to Run, before which the runner takes no task.
func New(ctx context.Context, backend *jobs.Backend, drv driver.Driver, cfg Config) (*Runner, error) {
	cfg, err := cfg.complete()
	if err != nil {
		return nil, err
	}
	r := &Runner{
		cfg: cfg, backend: backend, log: backend.Log, capacity: newCapacity(cfg),
		host: &attempt.Host{
			Backend: backend, Driver: drv, Secrets: secrets.Dir(cfg.SecretsDir), ScratchDir: cfg.Dir, Address: cfg.Advertise, Key: cfg.Key, Turns: attempt.NewTurns(),
		},
		draining: make(chan struct{}), heartbeatNow: make(chan struct{}, 1),
		attempts: map[*ledger.Claim]*attempt.Attempt{}, sandboxes: map[string][]*sandbox.Sandbox{},
	}
	if r.host.SnapshotKind, r.host.NoSnapshots = snapshotKind(drv, cfg.Key); r.host.NoSnapshots != nil {
		r.log.Warn("this runner takes no snapshots, so a drain or a crash restarts its tasks from their checkpoints", "reason", r.host.NoSnapshots)
	}
	if r.capacity.ofHost && r.host.NoSnapshots == nil { // without them, to sleep would end a sandbox's processes
		r.residents = newResidents(r.capacity)
	}
	registries, err := cfg.registries()
	if err != nil {
		return nil, err
	}
	r.host.AllowNet, r.host.Proxy = registries.AllowNet, network.ProxyFromEnvironment(cfg.TrustProxy)
	if err := r.openImages(registries); err != nil {
		return nil, err
	}
	if r.host.Bases, err = attempt.NewBases(filepath.Join(cfg.Dir, "forks")); err != nil {
		return nil, err
	}
	if err := r.join(ctx); err != nil {
		return nil, err
	}
	r.log.Info("runner ready", "name", cfg.Name, "url", cfg.Advertise, "queues", cfg.Queues, "memory", cmp.Or(cfg.Memory, cfg.HostMemory).String(), "max_vms", cfg.MaxVMs)
	return r, nil
}

func (r *Runner) openImages(registries image.Registries) (err error) {
	config := image.Config{Dir: r.cfg.imageDir(), MaxBytes: int64(r.cfg.ImageCache), LocalDirs: r.cfg.LocalImages, Registries: registries}
	if r.cfg.Key != nil {
		r.peers = &diskPeers{backend: r.backend, name: r.cfg.Name}
		if r.peers.aead, err = r.cfg.Key.Cipher("disks"); err != nil {
			return err
		}
		config.Peers = r.peers
	}
	r.host.Images, err = image.NewCache(config)
	return err
}

func snapshotKind(drv driver.Driver, key object.Key) (string, error) {
	kind, err := drv.SnapshotKind()
	switch {
	case err != nil:
		return "", err
	case key == nil:
		return "", errors.New("the runner has no key")
	}
	return kind + ", key " + key.ID(), nil
}

// join reports the runner last, since a server may ask it for a sandbox at once.
func (r *Runner) join(ctx context.Context) (err error) {
	r.lifetime, r.exit = context.WithCancelCause(context.WithoutCancel(ctx))
	if r.stopAccepting, err = r.acceptSandboxes(r.lifetime); err != nil {
		return err
	}
	// The reply to this also shows that NATS has the subscription above.
	if r.intake, err = r.backend.Intake(ctx, r.cfg.Queues, r.cfg.Lease); err == nil {
		err = r.report(ctx, r.cfg.Lease)
	}
	if err != nil {
		r.exit(err)
		return errors.Join(err, r.stopAccepting())
	}
	return nil
}

// Run takes work until ctx is done, and then drains: it returns once its tasks
// are back in the queue and its sandboxes are asleep.
func (r *Runner) Run(ctx context.Context) error {
	defer r.exit(nil)
	unsubscribe, err := r.backend.Queue.OnCancelHint(r.onCancelHint)
	if err != nil {
		return errors.Join(err, r.stopAccepting())
	}
	if r.peers != nil {
		stop, err := r.backend.Queue.OnDiskQuestion(r.cfg.Name, func(question []byte) []byte { return r.peers.answer(r.host.Images, question) })
		if err != nil {
			return errors.Join(err, r.stopAccepting(), unsubscribe())
		}
		defer stop() //nolint:errcheck // It fails only once NATS has forgotten the subscription.
	}
	var chores sync.WaitGroup
	chores.Go(func() { r.exit(r.heartbeat(r.lifetime)) })
	chores.Go(func() { r.backend.Schedule(r.lifetime) })
	if r.residents != nil {
		chores.Go(func() { r.residents.watch(r.lifetime) })
	}

	claiming, stopClaiming := context.WithCancel(ctx)
	defer context.AfterFunc(r.lifetime, stopClaiming)()
	r.dispatch(claiming)
	err = errors.Join(r.stopAccepting(), unsubscribe())

	if _, vms, _ := r.capacity.usage(); vms > 0 {
		r.log.Info("draining", "vms", vms)
	}
	close(r.draining)
	r.requestHeartbeat()
	r.running.Wait()
	cause := context.Cause(r.lifetime)
	r.exit(nil)
	chores.Wait()
	r.leave(err)
	return cause
}

// leave withdraws from the fleet. If it cannot, the runner's report goes stale by itself.
func (r *Runner) leave(stopErr error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if err := errors.Join(r.report(ctx, 0), stopErr); err != nil {
		r.log.Warn("cannot withdraw from the fleet", "error", err)
	}
}
