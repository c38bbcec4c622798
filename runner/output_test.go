package runner_test

import (
	"bytes"
	"fmt"
	"iter"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

func noise(size int) []byte {
	data := make([]byte, size)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	return data
}

func prints(data []byte) sim.Program {
	return func(g *sim.Guest) int {
		_, _ = g.Stdout.Write(data) // what arrives is checked
		return 0
	}
}

// stalledReader follows a task, and returns once the task is waiting for it. rest reads on to the end.
func (f *fleet) stalledReader(id string) (rest func() (data []byte, lost int64)) {
	next, stop := iter.Pull2(f.Logs(f.ctx, id, jobs.LogOptions{Follow: true}))
	f.t.Cleanup(stop)
	piece, err, more := next()
	jobstest.Eventually(f.t, id+" waits for its reader", func() bool {
		return must(f.Status(f.ctx, id)).Message == "its output waits for a slow reader"
	})
	return func() (data []byte, lost int64) {
		for ; more; piece, err, more = next() {
			data, lost = append(data, must(piece, err).Data...), lost+piece.Lost
		}
		return data, lost
	}
}

// kept reads a task's output, and checks that it is the end of what was written, with the rest counted as lost.
func (f *fleet) kept(id string, written []byte) int {
	f.t.Helper()
	var data []byte
	var lost int64
	for piece, err := range f.Logs(f.ctx, id, jobs.LogOptions{}) {
		data, lost = append(data, must(piece, err).Data...), lost+piece.Lost
	}
	if int(lost)+len(data) != len(written) || !bytes.HasSuffix(written, data) {
		f.t.Errorf("%s wrote %d bytes; %d are kept and %d are said to be lost", id, len(written), len(data), lost)
	}
	return len(data)
}

func TestASlowReaderGetsEveryByte(t *testing.T) {
	t.Parallel()
	written := noise(jobs.MaxOutput + 4<<20)
	for storage, keeps := range map[schemas.Size]int{2 * schemas.GiB: jobs.MaxOutput * 9 / 10, 64 * schemas.MiB: 3 << 20} {
		t.Run(storage.String(), func(t *testing.T) {
			f := newFleet(t, options{storage: storage})
			f.runner(runner.Config{})
			f.submit(schemas.Task{ID: "a", StallTimeout: schemas.Duration(time.Second)}, prints(written))
			if got, lost := f.stalledReader("a")(); !bytes.Equal(got, written) || lost > 0 {
				t.Errorf("got %d of %d bytes, with %d lost", len(got), len(written), lost)
			}
			f.expect("a", "succeeded", "succeeded")
			if kept := f.kept("a", written); kept < keeps || kept == len(written) {
				t.Errorf("%d of %d bytes are kept for a late reader", kept, len(written))
			}
		})
	}
}

func TestAStalledReaderDoesNotHoldUpACancellation(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{})
	written := noise(6 << 20)
	f.submit(schemas.Task{ID: "a"}, prints(written))
	rest := f.stalledReader("a")
	must(f.Cancel(f.ctx, "a"))
	jobstest.Eventually(t, "the task has ended", func() bool { return must(f.Status(f.ctx, "a")).State.Final() })
	if got, lost := rest(); !bytes.Equal(got, written) || lost > 0 {
		t.Errorf("got %d of %d bytes, with %d lost", len(got), len(written), lost)
	}
}

func TestAnOwnerLosesOnlyItsOwnOldestOutput(t *testing.T) {
	f := newFleet(t, options{storage: 64 * schemas.MiB}) // of which output has 4.5 MiB
	f.runner(runner.Config{})
	line, flood := []byte("one line\n"), noise(4_400_000)
	for _, task := range []struct {
		owner, id string
		writes    []byte
	}{{"bob", "quiet", line}, {"ann", "oldest", line}, {"ann", "first", flood}, {"ann", "second", flood}} {
		f.submit(schemas.Task{ID: task.id, Owner: task.owner}, prints(task.writes))
		f.expect(task.id, "succeeded", "succeeded")
	}
	jobstest.Eventually(t, "the stream has room again", func() bool {
		used, size, err := f.backend.Queue.Measure(f.ctx, schemas.LogsStream)
		return must(used, err) <= size*9/10
	})
	quiet, oldest, first, second := f.kept("quiet", line), f.kept("oldest", line), f.kept("first", flood), f.kept("second", flood)
	if quiet != len(line) || oldest+first > 0 || second < 3_600_000 {
		t.Errorf("bob keeps %d bytes; ann %d, %d and %d, oldest first", quiet, oldest, first, second)
	}
}

func TestALookAtTheOutputHoldsNothingUp(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{})
	open, written := make(gate), noise(5<<20)
	f.submit(schemas.Task{ID: "a"}, func(g *sim.Guest) int { return prints(written)(g) + open.wait(g) })
	jobstest.Eventually(t, "the output is stored", func() bool {
		return must(f.backend.Queue.OutputLog.Measure(f.ctx, "a", 0)).Bytes > int64(len(written))
	})
	for range f.Logs(f.ctx, "a", jobs.LogOptions{Follow: true}) {
		break
	}
	for range f.Logs(f.ctx, "a", jobs.LogOptions{}) {
		if _, found, err := f.backend.Ledger.SlowestReader(f.ctx, "a"); found || err != nil {
			t.Errorf("a reader has a place, or %v", err)
		}
		break
	}
	close(open)
}

func TestOffsetsContinuePastADeadRunner(t *testing.T) {
	f := newFleet(t, options{})
	stores, reach := f.cuttable()
	f.runnerOn(stores, runner.Config{Name: "cut", Lease: 2 * time.Second})
	f.submit(schemas.Task{ID: "a"}, func(g *sim.Guest) int {
		if _, _ = fmt.Fprintf(g.Stdout, "attempt %s,", g.Env["REKINDLE_ATTEMPT"]); first(g) {
			return make(gate).wait(g)
		}
		return 0
	})
	for range f.Logs(f.ctx, "a", jobs.LogOptions{Follow: true}) {
		break
	}
	reach(false)
	defer reach(true)
	f.runner(runner.Config{Name: "other", Lease: 2 * time.Second})
	f.expect("a", "succeeded", "lost succeeded")

	_, _, err := f.backend.Queue.OutputLog.Trim(f.ctx, "a", 0, 1)
	check(err)
	var got strings.Builder
	for attempt := range 3 {
		for piece, err := range f.Logs(f.ctx, "a", jobs.LogOptions{Attempt: attempt}) {
			fmt.Fprintf(&got, "%d: %d %q; ", attempt, must(piece, err).Lost, piece.Data)
		}
	}
	if want := `0: 10 "attempt 2,"; 1: 10 ""; 2: 0 "attempt 2,"; `; got.String() != want {
		t.Errorf("got %s\nwant %s", &got, want)
	}
}

func TestALargeResultIsRefusedPastTheOwnersShare(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{})
	f.submit(schemas.Task{ID: "a"}, func(g *sim.Guest) int {
		check(jobstest.Client(f.stores.Redis).ConfigSet(f.ctx, "maxmemory", "1").Err())
		_, _ = fmt.Fprint(g.Stdout, g.Result(fmt.Appendf(nil, "%q", strings.Repeat("x", 500<<10))))
		return 0
	})
	if s := f.expect("a", "succeeded", "succeeded"); len(s.Result) > 0 || !strings.Contains(f.output("a"), "its share") {
		t.Errorf("the result has %d bytes, and the task heard %q", len(s.Result), f.output("a"))
	}
}
