// Package attempt is one leased run of a VM, for a task or for a sandbox. It gets the image,
// starts the VM from the last snapshot or checkpoint, takes new ones, grants it memory, and
// records how the run ended. What happens in the VM meanwhile is up to a [Policy]: see packages task and sandbox.
package attempt

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/telemetry"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/image"
	"github.com/rekindle-vm/rekindle/runner/internal/lease"
	"github.com/rekindle-vm/rekindle/runner/internal/secrets"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// drainTimeout is how long, past its last snapshot and its grace period, a drained attempt may take to
// record its end. After that its lease is left to lapse, so that the runner can exit.
const drainTimeout = time.Minute

// Host is what the attempts on one runner share.
type Host struct {
	Backend  *jobs.Backend
	Driver   driver.Driver
	Images   *image.Cache
	AllowNet []network.Range
	Proxy    *network.Proxy
	Secrets  secrets.Dir
	// ScratchDir buffers a checkpoint's changes between the guest and the store.
	ScratchDir string
	// Address is where servers reach the runner's sandboxes.
	Address string
	// Key encrypts snapshots. SnapshotKind names those that the runner can restore, unless NoSnapshots says why it has none.
	Key          object.Key
	SnapshotKind string
	NoSnapshots  error

	// Bases are the snapshots that forks on this runner share.
	Bases *Bases
	// Turns are for the snapshots that a timer asks for.
	Turns Turns

	templates storedTemplates
}

// Policy is what makes an attempt a task's or a sandbox's.
type Policy struct {
	// Env is added to the guest's variables, and overrides the spec's.
	Env map[string]string
	// Seed, if set, holds the files that the VM starts with until it has a checkpoint.
	Seed *Seed
	// WarningsPersist says that a warning stays in the status, and must be cleared once it no longer holds.
	WarningsPersist bool
	// OutlivesCommands says that the VM is worth a snapshot even if no command runs.
	OutlivesCommands bool
	// Forkable says that a snapshot may be restored several times over.
	Forkable bool
	// ServesRequests says that Run answers [vm.VM.Requests].
	ServesRequests bool
	// RateLimitWait is how long the attempt may wait for a registry that limits its pulls.
	RateLimitWait time.Duration
	// Run uses the booted VM, and says how the attempt ended.
	Run func(context.Context) ledger.Ending
}

// Seed names saved files that belong to a task. They are copied, so that
// either can be removed without the other.
type Seed struct {
	Scope checkpoint.Scope
	Files checkpoint.Ref
	// Secrets are masked too, since the files may hold their values. The guest does not get them.
	Secrets []string
}

// Attempt is one claim, and the VM that runs under it.
type Attempt struct {
	Host  *Host
	Claim *ledger.Claim
	Spec  schemas.VMSpec
	Log   *slog.Logger
	Steps *telemetry.Attempt
	// Lease pauses the VM when it lapses. Its clock stops meanwhile.
	Lease *lease.Guard
	Began time.Time

	// These are set before the policy runs.
	Mask        secrets.Mask
	Reports     *Reporter
	VM          *vm.VM
	Checkpoints *Checkpoints
	Snapshots   *Snapshots
	// Restored is nil unless the VM goes on from a snapshot. Disturbed is as for [ledger.Ending].
	Restored  *Restored
	Disturbed bool

	policy            Policy
	draining          <-chan struct{}
	cancelled, fenced latch
	reservation       Reservation
	discarded         bool
	// bound is nil unless a secret is bound to hosts.
	bound   *boundSecrets
	loans   loans
	sharing checkpoint.Sharing
	// These let go of bases, unless they are nil.
	releaseBase, stopKeeping func()
}

// latch is a channel that can be closed more than once.
type latch struct {
	done  chan struct{}
	close func()
}

func newLatch() latch {
	done := make(chan struct{})
	return latch{done, sync.OnceFunc(func() { close(done) })}
}

// NewAttempt prepares to run a claim. Closing draining asks it to stop, so that
// the task can resume elsewhere. It releases its reservation once its VM is gone and before
// it records its end, so whoever sees that end finds the memory free.
func (h *Host) NewAttempt(claim *ledger.Claim, draining <-chan struct{}, reservation Reservation) *Attempt {
	a := &Attempt{
		Host: h, Claim: claim, Spec: claim.Entry.VM, Lease: lease.New(), Began: time.Now(),
		Log:      h.Backend.Telemetry.Log(claim.Entry),
		draining: draining, cancelled: newLatch(), fenced: newLatch(), reservation: reservation,
	}
	if a.hasFamily() {
		a.sharing.ShareAllBut(claim.Entry.Token)
	}
	a.Steps = h.Backend.Telemetry.Attempt(claim.Entry, func(text string) string { return a.Mask.String(text) })
	return a
}

// Cancel asks the task to stop for good.
func (a *Attempt) Cancel() { a.cancelled.close() }

// Cancelled is closed by Cancel.
func (a *Attempt) Cancelled() <-chan struct{} { return a.cancelled.done }

// Draining is closed when the runner is stopping.
func (a *Attempt) Draining() <-chan struct{} { return a.draining }

// Discard has the record deleted once the policy returns, whatever ending that gives.
func (a *Attempt) Discard() { a.discarded = true }

// Fence says that the claim is over. The VM is destroyed, and nothing is recorded.
func (a *Attempt) Fence() { a.fenced.close() }

// Run runs the attempt and records its end. It returns the entry as that
// left it, or an error if the end was not recorded. Either way the VM is gone.
func (a *Attempt) Run(ctx context.Context, policy Policy) (*ledger.Entry, error) {
	ctx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	a.policy = policy
	go a.abandonWhenDue(ctx, abandon)

	began := a.Claim.Entry.Attempts[a.Claim.Attempt()-1]
	a.Log.Info("attempt started", "image", a.Spec.Image, "memory", schemas.Size(began.MemoryBytes).String(),
		"began_with", began.BeganWith, "resumed_from", began.ResumedFrom)
	ending := a.run(ctx)
	a.reservation.Release()
	if a.discarded {
		return nil, a.discard(ctx)
	}
	ending.Message = a.Mask.String(ending.Message)
	entry, err := RetryValue(ctx, func() (*ledger.Entry, error) { return a.Claim.Finish(ctx, ending) })
	if err == nil && entry.Stored == nil && a.Snapshots != nil {
		// The heartbeat finds the lease gone, and so ends ctx.
		tidying, done := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
		defer done()
		a.Snapshots.forget(tidying)
	}
	return entry, err
}

func (a *Attempt) discard(ctx context.Context) error {
	if err := Retry(ctx, func() error { return a.Claim.Remove(ctx) }); err != nil {
		return err
	}
	return a.Host.Backend.SweepChunks(ctx, &a.Claim.Entry.Record)
}

// abandonWhenDue cancels the attempt once it is fenced, or once a drain has taken too long.
func (a *Attempt) abandonWhenDue(ctx context.Context, abandon context.CancelCauseFunc) {
	var overdue <-chan time.Time
	for draining := a.draining; ; {
		select {
		case <-ctx.Done():
			return
		case <-a.fenced.done:
			abandon(ledger.ErrFenced)
		case <-draining:
			draining, overdue = nil, time.After(a.LastSnapshotTimeout()+a.GracePeriod()+drainTimeout)
		case <-overdue:
			abandon(errors.New("could not record the end of a drained attempt"))
		}
	}
}

// GracePeriod is how long a command has between SIGTERM and SIGKILL.
func (a *Attempt) GracePeriod() time.Duration { return time.Duration(*a.Spec.StopGracePeriod) }

// run boots the VM, hands it to the policy, and destroys it.
func (a *Attempt) run(ctx context.Context) ledger.Ending {
	env, err := a.loadSecrets(ctx)
	if err != nil {
		return a.Failure(ctx, err)
	}
	a.Reports = a.startReporter(ctx)
	defer a.Reports.close()
	defer a.releaseBases()
	destroy, err := a.boot(ctx, env)
	if err != nil {
		return a.Failure(ctx, err)
	}
	defer a.recordTraffic(ctx)()
	defer destroy()
	return a.policy.Run(ctx)
}
