package runner_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/schemas"
)

func (f *fleet) fork(parent, id string) schemas.Sandbox {
	f.t.Helper()
	s, created, err := f.ForkSandbox(f.ctx, parent, id)
	for tries := 1; errors.Is(err, jobs.ErrUnavailable) && tries < 10; tries++ { // on a busy host, a runner may answer too late
		s, _, err = f.ForkSandbox(f.ctx, parent, id)
		created = true
	}
	if err != nil || !created || s.ForkedFrom != parent {
		f.t.Fatalf("forking %s gave %+v, %v, %v", parent, s, created, err)
	}
	return s
}

func (f *fleet) stored() int64 {
	return must(f.backend.Ledger.Held(f.ctx, ledger.ChunksAccount, ledger.Everyone))
}

func (f *fleet) awaitEmptyStore() {
	f.t.Helper()
	jobstest.Eventually(f.t, "nothing is stored", func() bool { return len(must(object.List(f.ctx, f.backend.Chunks, "t."))) == 0 })
}

func TestForksShareWhatIsStoredAndOutliveTheirParent(t *testing.T) {
	for _, asleep := range []bool{false, true} {
		t.Run(fmt.Sprint("asleep=", asleep), func(t *testing.T) {
			f := newSleepyFleet(t, options{})
			drain := f.runner(withKey(runner.Config{}))
			must(f.create(schemas.SandboxSpec{ID: "parent", Command: []string{"hold", "1KiB"}}))
			must(f.exec("parent", "fill", "large", "1MiB"))
			must(f.SleepSandbox(f.ctx, "parent"))
			state, one := schemas.SandboxSleeping, f.stored()
			if !asleep {
				state = must(f.WakeSandbox(f.ctx, "parent")).State
			}

			var forks sync.WaitGroup
			for i := range 10 {
				forks.Go(func() { f.fork("parent", fmt.Sprint(i)) })
			}
			// A simulated guest's snapshot is never an increment, so a running parent adds one or two.
			if forks.Wait(); f.stored() > 4*one {
				t.Errorf("one sandbox stores %d bytes, and with ten forks %d", one, f.stored())
			}
			if s := must(f.Sandbox(f.ctx, "parent")); s.State != state {
				t.Errorf("the parent is %s", s.State)
			}
			must(f.exec("parent", "rm", "large"))
			must(f.SleepSandbox(f.ctx, "parent"))
			check(f.RemoveSandbox(f.ctx, "parent"))
			must(f.exec("0", "rm", "large"))
			drain()

			f.runner(runner.Config{}) // which has only their checkpoints to go by
			f.expectWake("0", schemas.FromCheckpoint, "fits no live runner", "")
			check(f.RemoveSandbox(f.ctx, "0"))
			for i := 1; i < 10; i++ {
				f.expectWake(fmt.Sprint(i), schemas.FromCheckpoint, "fits no live runner", "large")
				check(f.RemoveSandbox(f.ctx, fmt.Sprint(i)))
			}
			f.awaitEmptyStore()
		})
	}
}

func TestAParentThatStaysAwakeLetsGoOfWhatItsForksHad(t *testing.T) {
	f := newSleepyFleet(t, options{})
	f.runner(runner.Config{})
	must(f.create(schemas.SandboxSpec{ID: "parent"}))
	for range 4 {
		must(f.exec("parent", "fill", "large", "1MiB"))
		f.fork("parent", "copy")
		check(f.RemoveSandbox(f.ctx, "copy"))
	}
	jobstest.Eventually(t, "only the newest file is stored", func() bool { return f.stored() < int64(schemas.MiB)*3/2 })
	_, _ = f.exec("parent", "crash") // which gives no answer
	f.awaitSandbox("parent", schemas.SandboxLost)
	f.expectWake("parent", schemas.FromCheckpoint, "", "large")
}

func TestAForkThatIsKeptNeverWakesAndIsNotRemovedForThat(t *testing.T) {
	f := newSleepyFleet(t, options{})
	f.runner(withKey(runner.Config{}))
	must(f.create(schemas.SandboxSpec{ID: "parent"}))
	must(f.Fork(f.ctx, must(f.SandboxEntry(f.ctx, "parent")), ledger.Fork{ID: "kept", Extras: &ledger.Extras{Kept: true}}))
	if _, _, err := f.ForkSandbox(f.ctx, "parent", "kept"); !errors.Is(err, jobs.ErrConflict) {
		t.Errorf("waking it gave %v", err)
	}
	if expiring := must(f.backend.Ledger.Ended(f.ctx, time.Now().Add(time.Hour), 1)); len(expiring) > 0 {
		t.Errorf("retention would remove %v", expiring)
	}
	f.fork("kept", "copy")
}

func TestAParentThatCrashesDoesNotGoBackToItsFork(t *testing.T) {
	f := newSleepyFleet(t, options{})
	f.runner(withKey(runner.Config{}))
	must(f.create(schemas.SandboxSpec{ID: "parent"}))
	f.fork("parent", "copy")
	must(f.exec("parent", "touch", "later"))
	must(f.exec("parent", "checkpoint"))
	_, _ = f.exec("parent", "crash") // which gives no answer
	f.awaitSandbox("parent", schemas.SandboxLost)
	if _, _, err := f.ForkSandbox(f.ctx, "parent", ""); !errors.Is(err, jobs.ErrLost) {
		t.Errorf("forking a lost one gave %v", err)
	}
	f.expectWake("parent", schemas.FromCheckpoint, "", "later")
	f.expectWake("copy", schemas.FromSnapshot, "", "")
}

func TestForkingIsSafeToRepeatAndKeepsNothingThatCannotStart(t *testing.T) {
	f := newSleepyFleet(t, options{})
	f.runner(runner.Config{MaxVMs: 3})
	for _, id := range []string{"parent", "other"} {
		must(f.create(schemas.SandboxSpec{ID: id, Tags: map[string]string{"of": id}}))
	}
	must(f.exec("parent", "touch", "one"))
	if s := f.fork("parent", "copy"); s.Tags["of"] != "parent" {
		t.Errorf("its tags are %v", s.Tags)
	}
	must(f.exec("parent", "touch", "two"))
	if _, created, err := f.ForkSandbox(f.ctx, "parent", "copy"); created || err != nil {
		t.Errorf("again: %v, %v", created, err)
	}
	f.expectWake("copy", schemas.FromCheckpoint, "its parent has no snapshot", "one")

	for id, want := range map[string]error{"other": jobs.ErrConflict, "parent": jobs.ErrConflict, "a/b": jobs.ErrInvalid, "fourth": jobs.ErrNoRoom} {
		if _, _, err := f.ForkSandbox(f.ctx, "parent", id); !errors.Is(err, want) {
			t.Errorf("forking to %s gave %v", id, err)
		}
	}
	if _, _, err := f.ForOwner("stranger").ForkSandbox(f.ctx, "parent", ""); !errors.Is(err, jobs.ErrNotFound) {
		t.Errorf("a stranger got %v", err)
	}
	if left := must(f.Sandboxes(f.ctx, jobs.Filter{})).Sandboxes; len(left) != 3 {
		t.Errorf("there are %d sandboxes", len(left))
	}
}

// TestAFamilyLosesNothingToASweep has sandboxes fork, change, sleep and go, each as it pleases, while their scope is swept without pause.
func TestAFamilyLosesNothingToASweep(t *testing.T) {
	f := newSleepyFleet(t, options{})
	f.runner(withKey(runner.Config{}))
	f.runner(withKey(runner.Config{}))
	must(f.create(schemas.SandboxSpec{ID: "0"}))
	first := must(f.backend.Ledger.Get(f.ctx, ledger.SandboxKey("0")))
	jobstest.Background(t, func(ctx context.Context) error {
		for ctx.Err() == nil {
			_ = f.backend.SweepChunks(ctx, &first.Record) // it gives up when too much changes
		}
		return nil
	})

	var family sync.WaitGroup
	var live func(id string, files map[string]bool, random *rand.Rand)
	live = func(id string, files map[string]bool, random *rand.Rand) {
		for step := range 12 {
			name := fmt.Sprint("file", random.IntN(4))
			switch action := random.IntN(4); {
			case step%4 == 3 && len(id) < 3:
				child, copied, next := fmt.Sprint(id, step/4), maps.Clone(files), rand.New(rand.NewPCG(random.Uint64(), 0))
				f.fork(id, child)
				family.Go(func() { live(child, copied, next) })
			case action == 0:
				must(f.SleepSandbox(f.ctx, id))
			case action == 1 && files[name]:
				must(f.exec(id, "rm", name))
				delete(files, name)
			default:
				must(f.exec(id, "fill", name, "4KiB"))
				must(f.exec(id, "checkpoint"))
				files[name] = true
			}
		}
		want := strings.Join(slices.Sorted(maps.Keys(files)), " ")
		must(f.SleepSandbox(f.ctx, id))
		f.expectWake(id, schemas.FromSnapshot, "", want)
		_, _ = f.exec(id, "crash") // which gives no answer
		f.awaitSandbox(id, schemas.SandboxLost)
		f.expectWake(id, schemas.FromCheckpoint, "", want)
		check(f.RemoveSandbox(f.ctx, id))
	}
	live("0", map[string]bool{}, rand.New(rand.NewPCG(1, 0)))
	family.Wait()
	f.awaitEmptyStore()
}
