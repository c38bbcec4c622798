package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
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

// BenchmarkHold doubles the running tasks towards 100,000, and says what each step costs and what ends the climb.
// They do nothing, with default settings and so with snapshots.
func BenchmarkHold(b *testing.B) {
	perRunner, goal := scaled(500), scaled(100_000)
	h := newHolding(b)
	for runners, tasks := 0, 4*perRunner; ; {
		for ; runners*perRunner < tasks; runners++ {
			h.addRunner("sim-"+strconv.Itoa(runners), perRunner, func(g *sim.Guest) int {
				h.started <- struct{}{}
				g.Sleep(24 * time.Hour)
				return 0
			})
		}
		// A little over the interval, so that each task's snapshot falls into it.
		h.hold(tasks, 75*time.Second)
		// A fifth of each stays free, for the collector and for starting them.
		byMemory := int(0.8 * (h.held + availableMemory()) / h.held * float64(tasks))
		byCores := int(0.8 * float64(runtime.NumCPU()) / h.cores * float64(tasks))
		if tasks = min(2*tasks, goal, byMemory, byCores) / perRunner * perRunner; tasks < h.running*11/10 {
			note("at the last row's cost, this host has memory for %d and cores for %d", byMemory, byCores)
			return
		}
	}
}

// BenchmarkLeases holds as many tasks as a large fleet would. Whole runners for those do not fit
// one machine, so these only do what the stores see of a quiet task: they claim it, and keep its lease and message.
func BenchmarkLeases(b *testing.B) {
	const perRunner = 2000
	h, runners := newHolding(b), scaled(50)
	for i := range runners {
		holder := &leaseHolder{Backend: h.connect(), name: "holder-" + strconv.Itoa(i), slots: perRunner, q: h.queue}
		jobstest.Background(b, holder.run)
		time.Sleep(lease / 3 / time.Duration(runners)) // Real runners do not beat in step.
	}
	h.hold(runners*perRunner, 4*lease)
}

// holding is a plane whose tasks never end.
type holding struct {
	*plane
	*queue
	lost, snapshots chan struct{}
	// empty is what each part held with no task, in MiB. held and cores are what all have added, as last measured.
	empty       []float64
	held, cores float64
	running     int
	starting    float64 // seconds
}

func newHolding(b *testing.B) *holding {
	h := &holding{plane: startPlane(b), queue: newQueue(b), lost: make(chan struct{}, 1<<20), snapshots: make(chan struct{}, 1<<30)}
	h.subscribe(schemas.EventRetrying, h.lost)
	h.subscribe(schemas.EventSnapshot, h.snapshots)
	debug.FreeOSMemory()
	heading := "running tasks\tstarted in, s\tsnapshots a second"
	for _, part := range h.parts() {
		h.empty, heading = append(h.empty, pss(part.pid)), heading+"\t"+part.name+", cores\tMiB"
	}
	note("%s", heading)
	return h
}

// hold starts tasks until so many run, and measures them. It fails if an attempt is lost.
func (h *holding) hold(tasks int, window time.Duration) {
	if h.startUpTo(tasks); len(h.lost) == 0 {
		h.measure(window)
	}
	if lost := len(h.lost); lost > 0 {
		h.plane.b.Fatalf("%d attempts were lost, with %d running", lost, h.running)
	}
}

// startUpTo stops early if an attempt is lost. No more than two bursts wait at once, as in a stream of work.
func (h *holding) startUpTo(tasks int) {
	h.starting += timed(func() {
		for published := h.running; h.running < tasks && len(h.lost) == 0; {
			waiting, more := published-h.running, min(tasks-published, burst)
			inParallel(h.plane.b, more, func(int) error { return h.plane.publish() })
			h.await(h.started, waiting)
			h.running, published = published, published+more
		}
	}) / 1000
}

// measure notes what each part of the plane uses over a while.
func (h *holding) measure(window time.Duration) {
	parts, snapshots := h.parts(), len(h.snapshots)
	var before []time.Duration
	for _, part := range parts {
		before = append(before, cpuTime(part.pid))
	}
	time.Sleep(window)
	row := fmt.Sprintf("%d\t%s\t%s", h.running, round(h.starting), round(float64(len(h.snapshots)-snapshots)/window.Seconds()))
	h.held, h.cores = 0, 0
	for i, part := range parts {
		cores := float64(cpuTime(part.pid)-before[i]) / float64(window)
		added := pss(part.pid) - h.empty[i]
		h.held, h.cores, row = h.held+added, h.cores+cores, row+fmt.Sprintf("\t%.3f\t%s", cores, round(added))
	}
	note("%s", row)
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
