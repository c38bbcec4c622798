package bench

import (
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

// BenchmarkHold measures what running tasks cost while they merely hold their leases.
func BenchmarkHold(b *testing.B) {
	const perRunner, window = 200, 30 * time.Second
	p := startPlane(b)
	runners := scaled(50)
	tasks := runners * perRunner
	var redisPID int
	_, err := fmt.Sscan(p.redis.Client.InfoMap(b.Context(), "server").Item("Server", "process_id"), &redisPID)
	check(b, err)
	parts := []struct {
		name string
		pid  int
	}{{"NATS and server", p.PID()}, {"Redis", redisPID}, {"runners and their simulated guests", os.Getpid()}}

	q := newQueue(b)
	p.subscribe(schemas.EventRetrying, q.finished)
	for i := range runners {
		p.addRunner("sim-"+strconv.Itoa(i), perRunner, func(g *sim.Guest) int {
			q.started <- struct{}{}
			g.Sleep(time.Hour)
			return 0
		})
	}
	debug.FreeOSMemory()
	empty := make([]float64, len(parts))
	for i, part := range parts {
		empty[i] = pss(part.pid)
	}
	inParallel(b, tasks, func(int) error { return p.publish() })
	q.await(q.started, tasks)
	time.Sleep(settling)

	before := make([]time.Duration, len(parts))
	for i, part := range parts {
		before[i] = cpuTime(part.pid)
	}
	time.Sleep(window)
	note("per 1,000 of %d running tasks\tcores\tMiB", tasks)
	for i, part := range parts {
		cores, thousands := (cpuTime(part.pid)-before[i]).Seconds()/window.Seconds(), float64(tasks)/1000
		note("%s\t%.4f\t%s", part.name, cores/thousands, round((pss(part.pid)-empty[i])/thousands))
	}
	if lost := len(q.finished); lost > 0 {
		b.Errorf("%d attempts were lost", lost)
	}
}
