package ledger

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Fleet is the live runners, by name.
type Fleet []schemas.Runner

// ReportRunner records a runner's capacity. The report expires after ttl, so zero removes it.
func (l *Ledger) ReportRunner(ctx context.Context, r schemas.Runner, ttl time.Duration) error {
	report, err := json.Marshal(r)
	if err == nil {
		_, err = l.run(ctx, reportScript, []string{runnersKey, runnersAliveKey}, r.Name, report, ttl.Milliseconds())
	}
	if err != nil {
		return fmt.Errorf("report runner %s: %w", r.Name, err)
	}
	return nil
}

// Fleet lists the live runners.
func (l *Ledger) Fleet(ctx context.Context) (Fleet, error) {
	reply, err := l.run(ctx, runnersScript, []string{runnersKey, runnersAliveKey})
	if err != nil {
		return nil, fmt.Errorf("list runners: %w", err)
	}
	reports := reply.Val().([]any)
	fleet := make(Fleet, len(reports))
	for i, report := range reports {
		if err := json.Unmarshal([]byte(report.(string)), &fleet[i]); err != nil {
			return nil, fmt.Errorf("list runners: %w", err)
		}
	}
	slices.SortFunc(fleet, func(a, b schemas.Runner) int { return strings.Compare(a.Name, b.Name) })
	l.fleet.Store(new(slices.Clone(fleet)))
	return fleet, nil
}

// Serving narrows the fleet to the runners that take tasks from a queue.
func (f Fleet) Serving(queue string) Fleet {
	return slices.DeleteFunc(slices.Clone(f), func(r schemas.Runner) bool {
		return r.Draining || !slices.Contains(r.Queues, queue)
	})
}

// Queues returns, sorted, those that the fleet has runners for.
func (f Fleet) Queues() (names []string) {
	for _, r := range f {
		names = append(names, r.Queues...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Restoring narrows the fleet to the runners that can restore a kind of snapshot.
func (f Fleet) Restoring(kind string) Fleet {
	return slices.DeleteFunc(slices.Clone(f), func(r schemas.Runner) bool { return r.SnapshotKind != kind })
}

// For narrows the fleet to the runners that should take a task. If it has a snapshot, those
// are the ones that can restore it, unless none of them could ever hold the task.
func (f Fleet) For(r *Record) Fleet {
	serving := f.Serving(r.Queue)
	if r.Stored != nil {
		if restoring := serving.Restoring(r.Stored.Kind); restoring.Largest() >= r.Memory {
			return restoring
		}
	}
	return serving
}

// Largest is the most memory that one task could get, or 0 with no runners.
func (f Fleet) Largest() (memory int64) {
	for _, r := range f {
		memory = max(memory, r.MemoryBytes)
	}
	return memory
}

// CanFit reports whether some runner could start a task of this size now.
func (f Fleet) CanFit(memory int64) bool {
	return slices.ContainsFunc(f, func(r schemas.Runner) bool {
		return r.VMs < r.MaxVMs && r.FreeMemoryBytes >= memory
	})
}

// Without leaves one runner out.
func (f Fleet) Without(name string) Fleet {
	return slices.DeleteFunc(slices.Clone(f), func(r schemas.Runner) bool { return r.Name == name })
}
