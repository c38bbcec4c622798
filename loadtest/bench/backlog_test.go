package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

// backlog is a plane with one slot, which is taken, and a steady number of tasks that wait for it.
type backlog struct {
	*plane
	service          *jobs.Service
	owners           int
	started, release chan struct{}
}

func startBacklog(b *testing.B, tasks, owners int) *backlog {
	q := &backlog{plane: startPlane(b), owners: owners, started: make(chan struct{}, 1), release: make(chan struct{})}
	q.service = jobs.NewService(q.connect())
	q.addRunner("sim", 1, func(g *sim.Guest) int {
		q.started <- struct{}{}
		select {
		case <-q.release:
		case <-g.Terminated():
		case <-g.Context().Done():
		}
		return 0
	})
	inParallel(b, tasks+1, q.submit)
	<-q.started
	return q
}

func (q *backlog) submit(i int) error {
	spec := schemas.Task{Image: q.image, Memory: memory, Owner: fmt.Sprint("owner", i%q.owners), SnapshotEvery: schemas.Off}
	_, _, err := q.service.Submit(q.b.Context(), spec, "")
	return err
}

func (q *backlog) nextStart() float64 {
	check(q.b, q.submit(0))
	time.Sleep(20 * time.Millisecond) // for what follows a start
	return timed(func() {
		q.release <- struct{}{}
		<-q.started
	})
}

// idleCost is the share of one core, in percent, that the server, NATS and Redis use.
func (q *backlog) idleCost() float64 {
	const window = 10 * time.Second
	before := cpuTime(q.PID(), q.redis.PID())
	time.Sleep(window)
	return 100 * float64(cpuTime(q.PID(), q.redis.PID())-before) / float64(window)
}

func BenchmarkBacklog(b *testing.B) {
	long, short := startBacklog(b, scaled(100_000), scaled(1000)), startBacklog(b, 100, 1)
	starts := interleave(scaled(200), long.nextStart, short.nextStart)
	compare("free slot to start, 100,000 waiting against 100, ms", starts[0], starts[1], atMost(1.5))
	idle := interleave(3, long.idleCost, short.idleCost)
	compare("idle CPU, 100,000 waiting against 100, percent", idle[0], idle[1], atMost(1.2))
}
