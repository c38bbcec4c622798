// Package attempt runs one claim: a VM, and what ties it to the ledger. A task's
// attempt supervises one command. A sandbox's serves calls until it is idle.
package attempt

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/disk"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/telemetry"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/image"
	"github.com/rekindle-vm/rekindle/runner/internal/lease"
	"github.com/rekindle-vm/rekindle/runner/internal/secrets"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/schemas"
)

// drainPatience is how long past its grace period a drained attempt may take to
// record its end. After that its lease is left to lapse, so that the runner can exit.
const drainPatience = time.Minute

// Host is what the attempts on one runner share.
type Host struct {
	Backend *jobs.Backend
	Driver  driver.Driver
	Images  *image.Cache
	Grants  []network.Grant
	Secrets secrets.Dir
	// SpoolDir takes a checkpoint's changes between the guest and the store.
	SpoolDir string
	// Address is where servers reach the runner's sandboxes.
	Address string
}

// Attempt is one run of a task.
type Attempt struct {
	host  *Host
	claim *ledger.Claim
	spec  schemas.Task
	log   *slog.Logger
	steps *telemetry.Attempt
	lease *lease.Guard
	mask  secrets.Mask
	began time.Time

	draining          <-chan struct{}
	cancelled, fenced signal
	vacate            func()

	door      door // a sandbox's
	discarded bool // the sandbox is to be deleted
}

// signal is a channel that can be closed more than once.
type signal struct {
	c     chan struct{}
	raise func()
}

func newSignal() signal {
	c := make(chan struct{})
	return signal{c, sync.OnceFunc(func() { close(c) })}
}

// NewAttempt prepares to run a claim. Closing draining asks it to stop, so that
// the task can resume elsewhere. It calls vacate once its VM is gone, which is
// before anyone can learn that it has ended.
func (h *Host) NewAttempt(claim *ledger.Claim, draining <-chan struct{}, vacate func()) *Attempt {
	a := &Attempt{
		host: h, claim: claim, spec: claim.Task.Spec, lease: lease.New(), began: time.Now(),
		log:      h.Backend.Telemetry.Log(claim.Task),
		draining: draining, cancelled: newSignal(), fenced: newSignal(), vacate: vacate,
	}
	if a.door.clock = a.lease.Held; claim.Task.Sandbox == nil {
		a.log = a.log.With("attempt", claim.Attempt())
	}
	a.steps = h.Backend.Telemetry.Attempt(claim.Task, func(text string) string { return a.mask.String(text) })
	return a
}

// Extend lets the VM run until a time. Past it, the VM is paused.
func (a *Attempt) Extend(until time.Time) { a.lease.Extend(until) }

// Leased reports whether the lease is known to hold now.
func (a *Attempt) Leased() bool { return a.lease.Holds() }

// Cancel asks the task to stop for good.
func (a *Attempt) Cancel() { a.cancelled.raise() }

// Fence says that the claim is over. The VM is destroyed, and nothing is recorded.
func (a *Attempt) Fence() { a.fenced.raise() }

// Run runs the attempt and records its end. It returns the task as it then
// stands, or an error if the end was not recorded. Either way the VM is gone.
func (a *Attempt) Run(ctx context.Context) (*ledger.Task, error) {
	ctx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	go a.abandonWhenDue(ctx, abandon)

	from := slog.String("began_with", "nothing")
	if seq := a.claim.Task.CheckpointSeq(); seq > 0 {
		from = slog.Int64("resumed_from", seq)
	}
	a.log.Info("attempt started", "image", a.spec.Image, "memory", schemas.Size(a.claim.Task.Memory).String(), from)
	ending := a.run(ctx)
	if a.vacate(); a.discarded {
		return nil, a.discard(ctx)
	}
	ending.Message = a.mask.String(ending.Message)
	return insistOn(ctx, func() (*ledger.Task, error) { return a.claim.Finish(ctx, ending) })
}

func (a *Attempt) discard(ctx context.Context) error {
	if err := insist(ctx, func() error { return a.claim.Discard(ctx) }); err != nil {
		return err
	}
	a.log.Info("deleted, being idle")
	return a.host.Backend.SweepChunks(ctx, a.claim.Task.Scope())
}

func (a *Attempt) abandonWhenDue(ctx context.Context, abandon context.CancelCauseFunc) {
	var overdue <-chan time.Time
	for draining := a.draining; ; {
		select {
		case <-ctx.Done():
			return
		case <-a.fenced.c:
			abandon(ledger.ErrFenced)
		case <-draining:
			draining, overdue = nil, time.After(a.grace()+drainPatience)
		case <-overdue:
			abandon(errors.New("could not record the end of a drained attempt"))
		}
	}
}

func (a *Attempt) grace() time.Duration { return time.Duration(*a.spec.StopGracePeriod) }

// run takes the attempt from its image to its last saved file.
func (a *Attempt) run(ctx context.Context) ledger.Ending {
	values, err := a.host.Secrets.Load(a.spec.Owner, a.spec.Secrets)
	if err != nil {
		return ledger.Ending{Outcome: schemas.OutcomeSetup, Message: err.Error(), Permanent: true}
	}
	a.mask = secrets.NewMask(values)

	reports := a.startReporter(ctx)
	defer reports.close()
	m, err := a.boot(ctx, reports, values)
	if err != nil {
		return a.failure(ctx, err)
	}
	defer m.close()
	if a.claim.Task.Sandbox != nil {
		return a.hostSandbox(ctx, m)
	}

	ending, alive := a.supervise(ctx, m, reports)
	if ending.Outcome == schemas.OutcomeOOM {
		ending.LargestRunner = a.largestRunner(ctx)
	}
	if err := disk.HasRoom(a.host.SpoolDir); err != nil && ending.Outcome == schemas.OutcomeExit {
		// To the command that was a failing disk, which is no fault of its own.
		ending.Outcome, ending.Message = schemas.OutcomeLost, "on its runner, "+err.Error()
	}
	if alive {
		ending = m.checkpoints.saveAtEnd(ctx, ending)
	}
	return ending
}

func (a *Attempt) largestRunner(ctx context.Context) int64 {
	fleet, _ := insistOn(ctx, func() (ledger.Fleet, error) { return a.host.Backend.Ledger.Fleet(ctx) }) // fails only with ctx
	return fleet.Serving(a.spec.Queue).Largest()
}
