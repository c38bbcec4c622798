package bench

import (
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	workqueue "github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

// BenchmarkHold measures what running tasks cost when they do nothing, with default settings and so with snapshots.
func BenchmarkHold(b *testing.B) {
	const perRunner = 200
	p, q, runners := startPlane(b), newQueue(b), scaled(10)
	p.subscribe(schemas.EventRetrying, q.finished)
	for i := range runners {
		p.addRunner("sim-"+strconv.Itoa(i), perRunner, func(g *sim.Guest) int {
			q.started <- struct{}{}
			g.Sleep(time.Hour)
			return 0
		})
	}
	p.hold(q, runners*perRunner, 2*time.Minute)
}

// BenchmarkLeases holds as many tasks as a large fleet would. Whole runners for those do not fit
// one machine, so these only do what the stores see of a quiet task: they claim it, and keep its lease and message.
func BenchmarkLeases(b *testing.B) {
	const perRunner = 2000
	p, q, runners := startPlane(b), newQueue(b), scaled(50)
	p.subscribe(schemas.EventRetrying, q.finished)
	for i := range runners {
		holder := &leaseHolder{Backend: p.connect(), name: "holder-" + strconv.Itoa(i), slots: perRunner, q: q}
		jobstest.Background(b, holder.run)
		time.Sleep(lease / 3 / time.Duration(runners)) // Real runners do not beat in step.
	}
	p.hold(q, runners*perRunner, 4*lease)
}

// hold starts tasks, and notes what each part of the plane then uses over a while.
func (p *plane) hold(q *queue, tasks int, window time.Duration) {
	parts := p.parts()
	debug.FreeOSMemory()
	empty, before := make([]float64, len(parts)), make([]time.Duration, len(parts))
	for i, part := range parts {
		empty[i] = pss(part.pid)
	}
	starting := timed(func() {
		// No more than two bursts wait at once, as a stream of work would.
		for published := 0; published < tasks; published += burst {
			inParallel(p.b, min(tasks-published, burst), func(int) error { return p.publish() })
			q.await(q.started, min(published, burst))
			if lost := len(q.finished); lost > 0 {
				p.b.Fatalf("%d attempts were lost, with %d running", lost, published)
			}
		}
		q.await(q.started, (tasks-1)%burst+1)
	})
	for i, part := range parts {
		before[i] = cpuTime(part.pid)
	}
	time.Sleep(window)
	note("%d running tasks, started in %s s\tcores\tMiB", tasks, round(starting/1000))
	for i, part := range parts {
		note("%s\t%.3f\t%s", part.name, float64(cpuTime(part.pid)-before[i])/float64(window), round(pss(part.pid)-empty[i]))
	}
	if lost := len(q.finished); lost > 0 {
		p.b.Errorf("%d attempts were lost", lost)
	}
}

const lease = runner.DefaultLease

// leaseHolder is a runner with no VMs.
type leaseHolder struct {
	*jobs.Backend
	name  string
	slots int
	q     *queue

	mu     sync.Mutex
	claims []*ledger.Claim
}

func (h *leaseHolder) run(ctx context.Context) error {
	intake, err := h.Intake(ctx, []string{schemas.DefaultQueue}, lease)
	if err != nil {
		return err
	}
	var chores sync.WaitGroup
	defer chores.Wait()
	chores.Go(func() { h.Schedule(ctx) })
	chores.Go(func() {
		for ctx.Err() == nil {
			h.beat(ctx)
			select {
			case <-ctx.Done():
			case <-time.After(lease / 3):
			}
		}
	})
	for ctx.Err() == nil && len(h.held()) < h.slots {
		batch, _ := intake.Next(ctx, min(h.slots-len(h.held()), 8)) // What it misses comes again.
		for _, d := range batch {
			h.claim(ctx, d)
		}
	}
	return nil
}

func (h *leaseHolder) claim(ctx context.Context, d *workqueue.Delivery) {
	claim, err := h.Ledger.Claim(ctx, d.Ticket, ledger.Claimant{
		Token: ledger.NewToken(), Runner: h.name, Lease: lease, Memory: int64(memory), InTurn: true, Guess: d.InitialRecord.Entry(d.Spec),
	})
	// After a failure, the message comes again.
	if errors.Is(err, ledger.ErrNotOffered) {
		_ = h.TakeBack(ctx, d)
	}
	if err != nil {
		return
	}
	context.AfterFunc(ctx, d.KeepExtending(lease/3, func() bool { return true }))
	h.mu.Lock()
	defer h.mu.Unlock()
	h.claims = append(h.claims, claim)
	h.q.started <- struct{}{}
}

func (h *leaseHolder) held() []*ledger.Claim {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clip(h.claims)
}

// beat ignores errors, which show as lost attempts if they last.
func (h *leaseHolder) beat(ctx context.Context) {
	claims := h.held()
	_, _ = h.Ledger.Renew(ctx, lease, claims...)
	_, _ = h.Ledger.MarkReachable(ctx, lease/3)
	_ = h.Ledger.ReportRunner(ctx, schemas.Runner{
		Name: h.name, Queues: []string{schemas.DefaultQueue}, LocalImages: []string{"/"}, SeenAt: time.Now(), VMs: len(claims), MaxVMs: h.slots,
		MemoryBytes: int64(h.slots) * int64(memory), FreeMemoryBytes: int64(h.slots-len(claims)) * int64(memory),
	}, lease)
	h.Reschedule(schemas.DefaultQueue)
}
