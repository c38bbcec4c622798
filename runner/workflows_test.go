package runner_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/guest/request"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

func (f *fleet) signal(id, name string, values ...string) {
	for _, value := range values {
		must(f.Signal(f.ctx, id, name, "", []byte(value)))
	}
}

func (f *fleet) awaitSuspension(id string, attempts int) schemas.Status {
	f.t.Helper()
	return f.await(id, "has given up its VM", func(s schemas.Status) bool { return s.State == schemas.StateWaiting && len(s.Attempts) == attempts })
}

func (f *fleet) awaitMessage(id, part string) schemas.Status {
	f.t.Helper()
	return f.await(id, "says "+part, func(s schemas.Status) bool { return strings.Contains(s.Message, part) })
}

func (f *fleet) expectResult(s schemas.Status, want string) {
	f.t.Helper()
	if string(s.Result) != want {
		f.t.Errorf("the result is %s, want %s", s.Result, want)
	}
}

// finishWith makes a text the result.
func finishWith(g *sim.Guest, text []byte) int {
	check(g.Result(fmt.Appendf(nil, "%q", text)))
	return 0
}

func expectError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want %q", err, part)
	}
}

// spawnAndWait is a parent of one child.
func spawnAndWait(g *sim.Guest) int {
	g.Heap = []byte("begun")
	if _, err := g.Wait(must(g.Spawn("only", []byte("command: child")))); err != nil {
		return 1
	}
	return 0
}

func TestAParentWithThreeChildrenFinishesOnOneSlot(t *testing.T) {
	f := newFleet(t, options{})
	large := strings.Repeat("x", 3*proto.MaxPiece)
	f.programs.Store("", sim.Program(func(g *sim.Guest) int {
		g.WriteFile("out/page", g.Input)
		g.WriteFile("out/large", []byte(large))
		check(g.Result(g.Input))
		return 0
	}))
	f.runner(withKey(runner.Config{MaxVMs: 1}))
	f.submit(schemas.Task{ID: "parent"}, func(g *sim.Guest) int {
		var ids []string
		for i := range 3 {
			ids = append(ids, must(g.Spawn(fmt.Sprint("site ", i), fmt.Appendf(nil, "input: %d", i+1))))
		}
		var text []byte
		for _, child := range must(g.Wait(ids...)) {
			check(errors.Join(g.Fetch(child.ID, "out", child.ID), g.Fetch(child.ID, "/workspace/out/page", "page")))
			text = fmt.Appendf(text, "%s %s %s %t;", child.State, child.Result, must(g.ReadFile("page")), string(must(g.ReadFile(child.ID+"/large"))) == large)
		}
		expectError(t, g.Fetch(ids[0], "nothing", "here"), `has saved no "/workspace/nothing"`)
		return finishWith(g, text)
	})
	s := f.expect("parent", schemas.StateSucceeded, "suspended succeeded")
	f.expectOrigins(s, "nothing snapshot")
	f.expectResult(s, `"succeeded 1 1 true;succeeded 2 2 true;succeeded 3 3 true;"`)
	if started := f.started(); len(started) != 5 {
		t.Errorf("these have started: %v", started)
	}
}

func TestSignalsComeOnceEachThroughADrainAndASuspension(t *testing.T) {
	f := newFleet(t, options{})
	f.submit(schemas.Task{ID: "a", StallTimeout: schemas.Duration(2 * time.Second)}, func(g *sim.Guest) int {
		for len(g.Heap) < 3 {
			g.Disconnect()
			g.Heap = append(g.Heap, must(g.Receive("go", sim.Forever))...)
		}
		if _, err := g.Receive("go", 0); !errors.Is(err, request.ErrTimedOut) {
			t.Errorf("a fourth receive gave %v", err)
		}
		return finishWith(g, g.Heap)
	})
	f.signal("a", "go", "1")
	f.signal("a", "other", "9")
	drain := f.runner(withKey(runner.Config{}))
	f.awaitMessage("a", "waiting for signal go")
	drain()
	f.runner(withKey(runner.Config{}))
	f.await("a", "has given up its VM", func(s schemas.Status) bool { return s.State == schemas.StateWaiting })
	f.signal("a", "go", "2", "3")
	f.expectResult(f.await("a", "has ended", func(s schemas.Status) bool { return s.State.Final() }), `"123"`)
}

func TestTimeRunsForASleepAndNotForTheTimeout(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(withKey(runner.Config{}))
	f.submit(schemas.Task{ID: "a", Timeout: schemas.Duration(10 * time.Second)}, func(g *sim.Guest) int {
		check(g.SleepFor(12 * time.Second))
		return 0
	})
	f.expect("a", schemas.StateSucceeded, "suspended succeeded")
}

func TestARestartFromACheckpointRepeatsOnlyWhatCameAfterIt(t *testing.T) {
	f := newFleet(t, options{})
	f.submit(schemas.Task{ID: "a"}, func(g *sim.Guest) int {
		id, got := must(g.Spawn("key", []byte("command: child"))), g.State
		if got == nil {
			got = must(g.Receive("go", sim.Forever))
			check(g.Checkpoint(got))
		}
		if got = append(got, must(g.Receive("go", sim.Forever))...); first(g) {
			g.Crash()
		}
		must(g.Wait(id))
		return finishWith(g, append(got, must(g.Receive("go", sim.Forever))...))
	})
	f.signal("a", "go", "1", "2", "3", "4")
	f.runner(runner.Config{})
	f.expectResult(f.expect("a", schemas.StateSucceeded, "lost succeeded"), `"123"`)
	if started := f.started(); len(started) != 3 {
		t.Errorf("these have started: %v", started)
	}
}

func TestARestoreOfAnOlderSnapshotRepeatsWhatCameAfterIt(t *testing.T) {
	f := newFleet(t, options{})
	f.submit(schemas.Task{ID: "a"}, func(g *sim.Guest) int {
		for len(g.Heap) < 3 {
			g.Heap = append(g.Heap, must(g.Receive("go", sim.Forever))...)
		}
		id := must(g.Spawn("key", []byte("command: child")))
		if f.expect(id, schemas.StateSucceeded, "succeeded"); len(f.started()) == 3 {
			g.Crash()
		}
		return finishWith(g, g.Heap)
	})
	f.signal("a", "go", "1")
	f.runner(withKey(runner.Config{}))
	f.awaitSuspension("a", 1)
	f.signal("a", "go", "2", "3", "4")
	s := f.expect("a", schemas.StateSucceeded, "suspended lost succeeded")
	f.expectOrigins(s, "nothing snapshot snapshot")
	if f.expectResult(s, `"123"`); len(f.started()) != 4 {
		t.Errorf("these have started: %v", f.started())
	}
}

func TestConcurrentReceiversGetDifferentSignalsUpToTheLimit(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{})
	refused := make(chan error)
	f.submit(schemas.Task{ID: "a"}, func(g *sim.Guest) int {
		got := make(chan string, proto.MaxWaits)
		for range proto.MaxWaits + 1 {
			go func() {
				if signal, err := g.Receive("go", sim.Forever); err == nil {
					got <- string(signal)
				} else if errors.Is(err, request.ErrTooMany) {
					refused <- err
				}
			}()
		}
		signals := []string{<-got, <-got, <-got}
		slices.Sort(signals)
		return finishWith(g, []byte(strings.Join(signals, "")))
	})
	<-refused
	f.signal("a", "go", "1", "2", "3")
	f.expectResult(f.expect("a", schemas.StateSucceeded, "succeeded"), `"123"`)
}

func TestCancellingAParentInAWaitCancelsItsChild(t *testing.T) {
	f := newFleet(t, options{})
	f.programs.Store("", sim.Program(make(gate).wait))
	f.runner(withKey(runner.Config{}))
	f.submit(schemas.Task{ID: "holds", SnapshotEvery: schemas.Off}, spawnAndWait)
	f.submit(schemas.Task{ID: "leaves"}, spawnAndWait)
	f.awaitSuspension("leaves", 1)
	for id, outcomes := range map[string]string{"holds": "cancelled", "leaves": "suspended"} {
		child := f.awaitMessage(id, "waiting for task").WaitsFor[0].Tasks[0]
		must(f.Cancel(f.ctx, id))
		f.expect(id, schemas.StateCancelled, outcomes)
		f.expect(child, schemas.StateCancelled, "cancelled")
	}
}

func TestCancellingReachesPastAChildThatHasEnded(t *testing.T) {
	f := newFleet(t, options{})
	grandchild := make(chan string, 1)
	f.programs.Store("", sim.Program(func(g *sim.Guest) int {
		if strings.Contains(g.Env["REKINDLE_TASK_ID"], "only") && g.Env["LAST"] == "" {
			grandchild <- must(g.Spawn("last", []byte("env: {LAST: 1}")))
			return 0
		}
		return make(gate).wait(g)
	}))
	f.runner(runner.Config{})
	f.submit(schemas.Task{ID: "a"}, spawnAndWait)
	f.expect("a", schemas.StateSucceeded, "succeeded")
	f.awaitStarts(3)
	must(f.Cancel(f.ctx, "a"))
	f.expect(<-grandchild, schemas.StateCancelled, "cancelled")
}

func TestAParentFindsItsChildAgainWhenRedisIsLost(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{Lease: 3 * time.Second})
	ids := make(chan string, 2)
	f.submit(schemas.Task{ID: "a"}, func(g *sim.Guest) int {
		ids <- must(g.Spawn("late", []byte("start_at: 2199-01-01T00:00:00Z")))
		return make(gate).wait(g)
	})
	before := <-ids
	check(jobstest.Client(f.stores.Redis).FlushAll(f.ctx).Err())
	if after := <-ids; after != before {
		t.Errorf("its child was %s, and is %s", before, after)
	}
	must(f.Cancel(f.ctx, "a"))
	f.expect(before, schemas.StateCancelled, "")
}

func TestADeadlockIsReportedUntilThereIsRoom(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{MaxVMs: 1})
	f.submit(schemas.Task{ID: "a"}, spawnAndWait)
	f.awaitMessage("a", "deadlock: waiting for task a-only-")
	f.runner(runner.Config{MaxVMs: 1})
	f.expect("a", schemas.StateSucceeded, "succeeded")
}

func TestRequestsThatGoTooFarAreRefused(t *testing.T) {
	f := newFleet(t, options{})
	secrets := t.TempDir()
	check(errors.Join(os.Mkdir(filepath.Join(secrets, "default"), 0o700), os.WriteFile(filepath.Join(secrets, "default", "TOKEN"), []byte("hunter2-hunter2"), 0o600)))
	f.runner(runner.Config{SecretsDir: secrets})
	f.submit(schemas.Task{ID: "stranger"}, nil)
	f.submit(schemas.Task{ID: "a", Secrets: []string{"TOKEN"}}, func(g *sim.Guest) int {
		for file, want := range map[string]string{
			"command: echo " + g.Env["TOKEN"]: "value of secret TOKEN",
			"memory: 60GiB":                   "more than its parent's",
			"after: [stranger]":               "only its parent's other children",
			"comand: x":                       "comand",
		} {
			_, err := g.Spawn("key", []byte(file))
			expectError(t, err, want)
		}
		_, err := g.Wait("stranger")
		expectError(t, err, "not a child of this task")
		expectError(t, g.Fetch("stranger", ".", "here"), "not a child of this task")
		expectError(t, g.Fetch(must(g.Spawn("late", []byte("start_at: 2199-01-01T00:00:00Z"))), ".", "here"), "wait for it first")
		_, err = g.Receive("no name", sim.Forever)
		expectError(t, err, "cannot name a signal")
		return 0
	})
	f.expect("a", schemas.StateSucceeded, "succeeded")
}

func TestOneTasksFilesAreAnothersInput(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{})
	f.programs.Store("source", sim.Program(func(g *sim.Guest) int {
		g.WriteFile("out/deep/report", []byte("text"))
		return 0
	}))
	other := imagetest.Build(t, v1.Config{Cmd: []string{"program"}, WorkingDir: "/app"}, imagetest.Tar(t, imagetest.Dir("etc")))
	_, _, err := f.Submit(f.ctx, schemas.Task{ID: "source", Image: "oci:" + imagetest.Layout(t, other)}, "")
	check(err)
	files := map[string]schemas.File{"in": {Task: "source", Path: "out"}, "one": {Task: "source", Path: "/app/out/deep/report"}}
	f.submit(schemas.Task{ID: "a", Files: files}, func(g *sim.Guest) int {
		return finishWith(g, append(must(g.ReadFile("in/deep/report")), must(g.ReadFile("one"))...))
	})
	f.submit(schemas.Task{ID: "b", Files: map[string]schemas.File{"in": {Task: "source", Path: "nothing"}}}, nil)
	f.expectResult(f.expect("a", schemas.StateSucceeded, "succeeded"), `"texttext"`)
	expectError(t, errors.New(f.expect("b", schemas.StateFailed, "setup").Message), `task source has saved no "/app/nothing"`)
}

func TestFilesThatAreHandedOnAreStoredOnceAndOutliveTheirSource(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(withKey(runner.Config{}))
	data := make([]byte, 3<<20)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	f.programs.Store("", sim.Program(func(g *sim.Guest) int {
		g.WriteFile("data", data)
		return 0
	}))
	// When it fetches, and when it stores, the parent is in different attempts.
	f.submit(schemas.Task{ID: "parent"}, func(g *sim.Guest) int {
		if g.Heap == nil {
			child := must(g.Spawn("only", []byte("command: child")))
			if _, err := g.Wait(child); err != nil {
				return 1
			}
			check(g.Fetch(child, "data", "fetched"))
			g.Heap = []byte(child)
		}
		if _, err := g.Receive("go", sim.Forever); err != nil {
			return 1
		}
		return finishWith(g, g.Heap)
	})
	f.await("parent", "waits for its signal with no VM", func(s schemas.Status) bool {
		return s.State == schemas.StateWaiting && strings.Contains(s.Message, "signal go")
	})
	f.signal("parent", "go", "1")
	child := strings.Trim(string(f.await("parent", "has ended", func(s schemas.Status) bool { return s.State.Final() }).Result), `"`)

	handOn := func(from, path, to string) {
		f.submit(schemas.Task{ID: to, Files: map[string]schemas.File{to: {Task: from, Path: path}}}, func(g *sim.Guest) int {
			check(g.Checkpoint([]byte("{}")))
			return finishWith(g, fmt.Append(nil, bytes.Equal(must(g.ReadFile(to)), data)))
		})
		f.expectResult(f.expect(to, schemas.StateSucceeded, "succeeded"), `"true"`)
	}
	handOn("parent", "fetched", "second")
	jobstest.Eventually(t, "three tasks store one copy", func() bool { return f.stored() < int64(len(data))*5/4 })
	check(f.Remove(f.ctx, child))
	check(f.Remove(f.ctx, "parent"))
	handOn("second", "second", "third")
	check(f.Remove(f.ctx, "second"))
	handOn("third", "third", "fourth")
	if stored := f.stored(); stored > int64(len(data))*5/4 {
		t.Errorf("%d bytes are stored", stored)
	}
	check(f.Remove(f.ctx, "third"))
	check(f.Remove(f.ctx, "fourth"))
	f.awaitEmptyStore()
}
