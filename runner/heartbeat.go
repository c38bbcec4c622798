package runner

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/disk"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// minHeartbeatGap is the least time between heartbeats, however often they are asked for.
const minHeartbeatGap = 100 * time.Millisecond

// heartbeat renews the runner's leases and reports its capacity, until ctx is done
// or the ledger turns out to be too new for this program.
func (r *Runner) heartbeat(ctx context.Context) error {
	for failing := false; ctx.Err() == nil; {
		r.checkDisk()
		err := r.beat(ctx)
		switch {
		case errors.Is(err, ledger.ErrNewerFormat):
			return err
		case err != nil && !failing && ctx.Err() == nil:
			r.log.Warn("cannot renew leases; VMs pause before theirs run out", "error", err)
		case err == nil && failing:
			r.log.Info("renewing leases again")
		}
		sleep(ctx, minHeartbeatGap)
		if failing = err != nil; !failing {
			select {
			case <-ctx.Done():
			case <-r.heartbeatNow:
			case <-r.capacity.resized:
			case <-time.After(r.cfg.Lease/3 - minHeartbeatGap):
			}
		}
	}
	return nil
}

// checkDisk keeps a runner with a full disk from failing every task that it takes.
func (r *Runner) checkDisk() {
	switch err := disk.HasRoom(r.cfg.Dir); {
	case !r.capacity.setDiskFull(err != nil):
	case err != nil:
		r.log.Warn("taking no work until there is room", "error", err)
	default:
		r.log.Info("the disk has room again")
	}
}

// requestHeartbeat asks for a heartbeat now.
func (r *Runner) requestHeartbeat() { notify(r.heartbeatNow) }

func (r *Runner) beat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, max(r.cfg.Lease/3, 2*time.Second))
	defer cancel()
	if err := r.renew(ctx); err != nil {
		return err
	}
	if _, err := r.backend.Ledger.MarkReachable(ctx, r.cfg.Lease/3); err != nil {
		return err
	}
	defer r.backend.Reschedule(r.cfg.Queues...)
	return r.report(ctx, r.cfg.Lease)
}

func (r *Runner) renew(ctx context.Context) error {
	r.mu.Lock()
	attempts := maps.Clone(r.attempts)
	r.mu.Unlock()
	if len(attempts) == 0 {
		return nil
	}
	claims, asked := slices.Collect(maps.Keys(attempts)), time.Now()
	statuses, err := r.backend.Ledger.Renew(ctx, r.cfg.Lease, claims...)
	for i, status := range statuses {
		a := attempts[claims[i]]
		if status == ledger.LeaseLost {
			a.Fence()
			continue
		}
		if a.Lease.Extend(r.safeUntil(asked)); status == ledger.LeaseCancelling {
			a.Cancel()
		}
	}
	return err
}

// safeUntil is how long a VM may run on a lease that was asked for at some time.
// The margin covers the drift of Redis's clock, and the time it takes to pause.
func (r *Runner) safeUntil(asked time.Time) time.Time { return asked.Add(r.cfg.Lease * 9 / 10) }

func (r *Runner) report(ctx context.Context, ttl time.Duration) error {
	report := schemas.Runner{
		Name: r.cfg.Name, Driver: r.host.Driver.Name(), Queues: r.cfg.Queues, LocalImages: r.cfg.LocalImages,
		MemoryBytes: r.capacity.perVM, MaxVMsPerOwner: r.cfg.MaxVMsPerOwner, SeenAt: time.Now().UTC(), SnapshotKind: r.host.SnapshotKind,
	}
	if r.host.NoSnapshots != nil {
		report.NoSnapshots = r.host.NoSnapshots.Error()
	}
	report.FreeMemoryBytes, report.VMs, report.MaxVMs = r.capacity.usage()
	select {
	case <-r.draining:
		report.Draining = true
	default:
	}
	return r.backend.Ledger.ReportRunner(ctx, report, ttl)
}

func (r *Runner) onCancelHint(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for claim := range r.attempts {
		if claim.Entry.ID == id {
			r.requestHeartbeat()
		}
	}
}
