package jobs

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/jobs/webhook"
	"github.com/rekindle-vm/rekindle/schemas"
)

// DefaultRetention is how long a finished task is kept.
const DefaultRetention = 7 * 24 * time.Hour

// Upkeep says how a server looks after tasks. Zero fields take defaults.
type Upkeep struct {
	// Retention is how long a task outlives its end.
	Retention time.Duration
	// Forget names other ledgers whose data in the stores may be deleted.
	Forget []string
	// Weights give owners so many turns in a queue, for each turn of one that has none.
	Weights map[string]int
	// Webhooks carry deliveries. Without them, this server sends none.
	Webhooks webhook.Transports
}

// Serve does a server's work in the background until ctx is done: it admits
// what is published, finishes what crashes have interrupted, and deletes what has
// expired. It keeps trying through outages of the stores.
func (b *Backend) Serve(ctx context.Context, upkeep Upkeep) error {
	retention := cmp.Or(upkeep.Retention, DefaultRetention)
	reconciler := &reconciler{Backend: b, retention: retention, auditor: b.Queue.Auditor(), cursors: map[schemas.State]string{}}
	sweeper := &sweeper{Backend: b, retention: retention, grace: min(retention, 24*time.Hour), forget: upkeep.Forget}

	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return b.every(ctx, reconcileEvery, "take submissions", b.serveSubmissions) })
	g.Go(func() error {
		b.schedule(ctx, 0, scheduleEvery)
		return nil
	})
	g.Go(func() error {
		return b.every(ctx, 10*time.Second, "configure the stores", func(ctx context.Context) error { return b.configure(ctx, upkeep) })
	})
	g.Go(func() error { return b.every(ctx, fireEvery, "fire schedules", b.fireSchedules) })
	g.Go(func() error { return b.every(ctx, reconcileEvery, "check the held tasks", reconciler.checkHeld) })
	g.Go(func() error { return b.every(ctx, reconcileEvery, "expire leases", reconciler.expireLeases) })
	g.Go(func() error { return b.every(ctx, reconcileEvery, "reconcile", reconciler.repair) })
	g.Go(func() error { return b.every(ctx, reconcileEvery, "end the runs that have timed out", b.endRuns) })
	g.Go(func() error { return b.every(ctx, auditEvery, "audit the queues", reconciler.audit) })
	g.Go(func() error { return b.every(ctx, min(retention, sweepEvery), "sweep", sweeper.sweep) })
	g.Go(func() error {
		var skipped int64
		return b.every(ctx, min(retention, sweepEvery), "count what owners hold", func(ctx context.Context) error { return b.spaceOut(ctx, &skipped, b.recount) })
	})
	g.Go(func() error {
		return b.every(ctx, deleteDeferredEvery, "delete what a backup has left", b.deleteDeferred)
	})
	g.Go(func() error { return b.every(ctx, markEvery, "mark the stores", b.keepMarked) })
	// A replica that is promoted has settings of its own.
	g.Go(func() error { return b.every(ctx, time.Minute, "count on Redis to keep every write", b.checkDurable) })
	for _, log := range []*queue.Log{b.Queue.EventLog, b.Queue.OutputLog} {
		evictor := &evictor{Backend: b, log: log}
		g.Go(func() error { return b.every(ctx, evictEvery, "make room in "+log.Name, evictor.evict) })
	}
	if upkeep.Webhooks != nil {
		g.Go(func() error { return b.deliverWebhooks(ctx, upkeep.Webhooks) })
	}
	return g.Wait()
}

// configure is repeated, since a store may be replaced or the fleet's upgrade may end at any time.
func (b *Backend) configure(ctx context.Context, upkeep Upkeep) error {
	if err := b.Ledger.SetWeights(ctx, upkeep.Weights); err != nil || !b.Ledger.Upgraded() {
		return err
	}
	return b.Queue.TakeAllSubjects(ctx)
}

func (b *Backend) serveSubmissions(ctx context.Context) error {
	return b.Queue.ServeSubmissions(ctx, (&admission{Backend: b}).handle, func(err error) { b.Log.Warn("will try again", "error", err) })
}

// spaceOut runs a job that visits every task. It skips a run for each thousand that wait, so a backlog adds nothing to its cost.
func (b *Backend) spaceOut(ctx context.Context, skipped *int64, job func(context.Context) error) error {
	stats, err := b.Ledger.Stats(ctx)
	if *skipped++; err != nil || *skipped <= (stats.Tasks[schemas.StateQueued]+stats.Tasks[schemas.StateWaiting])/1000 {
		return err
	}
	*skipped = 0
	return job(ctx)
}

// every repeats a job at an interval. Of several failures in a row, it logs the first.
func (b *Backend) every(ctx context.Context, interval time.Duration, name string, job func(context.Context) error) error {
	for failing := false; ; {
		err := job(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, ledger.ErrNewerFormat):
			return err
		case err != nil && !failing:
			b.Log.Warn("cannot "+name+"; will keep trying", "error", err)
		}
		failing = err != nil
		select {
		case <-ctx.Done():
		case <-time.After(interval):
		}
	}
}
