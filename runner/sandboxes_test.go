package runner_test

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

// shell is the one program of these sandboxes.
func shell(g *sim.Guest) int {
	switch g.Args[0] {
	case "touch":
		g.WriteFile(g.Args[1], []byte(g.Args[1]))
	case "ls":
		_, _ = fmt.Fprint(g.Stdout, strings.ReplaceAll(strings.Join(g.Files(), " "), "/workspace/", ""))
	case "sleep":
		g.Sleep(must(time.ParseDuration(g.Args[1])))
	case "checkpoint":
		check(g.Checkpoint([]byte("state")))
	case "fill":
		noise := make([]byte, must(schemas.ParseSize(g.Args[2])))
		must(rand.Read(noise))
		g.WriteFile(g.Args[1], noise)
	case "rm":
		g.Remove(g.Args[1])
	case "crash":
		g.Crash()
	}
	return 0
}

func newSandboxFleet(t *testing.T) *fleet {
	f := newFleet(t, options{})
	f.programs.Store("", sim.Program(shell))
	return f
}

func (f *fleet) create(spec schemas.SandboxSpec) (schemas.Sandbox, error) {
	if spec.FromTask == "" {
		spec.Image = f.image
	}
	s, _, err := f.CreateSandbox(f.ctx, spec)
	return s, err
}

// exec does what a server does with a call, and returns the command's output.
func (f *fleet) exec(id string, command ...string) (string, error) {
	url, err := f.Locate(f.ctx, id)
	if err != nil {
		return "", err
	}
	body := strings.NewReader(string(must(json.Marshal(schemas.Exec{Command: command}))))
	resp, err := http.Post(url+"/v1/sandboxes/"+id+"/exec", "application/json", body)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return "", errors.New(resp.Status)
	}
	var result schemas.ExecResult
	err = json.NewDecoder(resp.Body).Decode(&result)
	return result.Stdout, err
}

func (f *fleet) awaitSandbox(id string, state schemas.SandboxState) (s schemas.Sandbox) {
	f.t.Helper()
	jobstest.Eventually(f.t, id+" is "+string(state), func() bool {
		s = must(f.Sandbox(f.ctx, id))
		return s.State == state
	})
	return s
}

func TestRacingCreationsMakeOneSandbox(t *testing.T) {
	f := newSandboxFleet(t)
	f.runner(runner.Config{MaxVMs: 1})
	var made atomic.Int32
	var racers sync.WaitGroup
	for range 8 {
		server := jobs.NewService(jobstest.Connect(t, f.config))
		racers.Go(func() {
			s, created, err := server.CreateSandbox(f.ctx, schemas.SandboxSpec{ID: "chat", Image: f.image})
			if err != nil || s.State != schemas.SandboxRunning {
				t.Errorf("got %+v, %v", s, err)
			} else if created {
				made.Add(1)
			}
		})
	}
	if racers.Wait(); made.Load() != 1 {
		t.Errorf("%d callers created it", made.Load())
	}
	if _, err := f.create(schemas.SandboxSpec{ID: "chat", VCPUs: 2}); !errors.Is(err, jobs.ErrConflict) {
		t.Errorf("another spec: %v", err)
	}
	if _, err := f.ForOwner("stranger").Locate(f.ctx, "chat"); !errors.Is(err, jobs.ErrNotFound) {
		t.Errorf("another owner: %v", err)
	}
	if _, err := f.Status(f.ctx, "sandbox:chat"); !errors.Is(err, jobs.ErrNotFound) || len(must(f.List(f.ctx, jobs.Filter{})).Tasks) > 0 {
		t.Errorf("it passes for a task: %v", err)
	}
}

func TestAServerWaitsOnTheRunnerOfABootingSandbox(t *testing.T) {
	f := newSandboxFleet(t)
	f.booting = make(gate)
	f.runner(runner.Config{})
	finishBoot := sync.OnceFunc(func() { close(f.booting) })
	defer finishBoot()
	conn := must(nats.Connect(f.config.NATSURL))
	defer conn.Close()
	calls, created := must(conn.SubscribeSync("rekindle.sandbox.*")), make(chan error, 1)
	check(conn.Flush())
	go func() {
		_, err := f.create(schemas.SandboxSpec{ID: "chat"})
		created <- err
	}()
	for range 2 { // a runner does not keep a caller for long, so it is asked again
		if call := must(calls.NextMsg(jobstest.Timeout)); string(call.Data) != `"`+string(queue.Await)+`"` {
			t.Fatalf("the server asked %s of a booting sandbox", call.Data)
		}
	}
	token := must(f.SandboxEntry(f.ctx, "chat")).Token
	if answer, err := f.backend.Queue.CallSandbox(f.ctx, token, queue.Await); answer != queue.Later {
		t.Errorf("before the boot, the answer was %q, %v", answer, err)
	}
	finishBoot()
	check(<-created)
	if answer, err := f.backend.Queue.CallSandbox(f.ctx, token, queue.Await); answer != queue.Yes {
		t.Errorf("after the boot, the answer was %q, %v", answer, err)
	}
}

func TestSandboxesAndTasksShareTheCapacity(t *testing.T) {
	f := newSandboxFleet(t)
	f.runner(runner.Config{Memory: schemas.GiB})
	f.runner(runner.Config{Memory: 2 * schemas.GiB})
	for _, id := range []string{"a", "b", "c"} {
		must(f.create(schemas.SandboxSpec{ID: id, Memory: schemas.GiB}))
	}
	if _, err := f.create(schemas.SandboxSpec{ID: "d"}); !errors.Is(err, jobs.ErrNoRoom) {
		t.Errorf("on a full fleet: %v", err)
	}
	if page := must(f.Sandboxes(f.ctx, jobs.Filter{})); len(page.Sandboxes) != 3 {
		t.Errorf("the refused one was kept: %+v", page)
	}
	check(f.RemoveSandbox(f.ctx, "a"))
	must(f.create(schemas.SandboxSpec{ID: "d"})) // its room is free at once

	f.submit(schemas.Task{ID: "d", Memory: schemas.GiB}, nil)
	jobstest.Eventually(t, "the task waits", func() bool { return strings.Contains(must(f.Status(f.ctx, "d")).Message, "waiting for room") })
	check(f.RemoveSandbox(f.ctx, "d"))
	f.expect("d", "succeeded", "succeeded")
}

func TestEveryRoundsFilesSurviveSleepAndDrain(t *testing.T) {
	f := newSandboxFleet(t)
	drain := f.runner(runner.Config{Name: "first"})
	must(f.create(schemas.SandboxSpec{ID: "naps", IdleTimeout: moment}))
	must(f.create(schemas.SandboxSpec{ID: "busy", OnIdle: schemas.IdleDelete}))
	must(f.exec("busy", "touch", "work"))
	for _, name := range []string{"1", "2", "3"} {
		must(f.exec("naps", "touch", name))
		f.awaitSandbox("naps", schemas.SandboxSleeping)
	}
	must(f.exec("naps", "sleep", "2s")) // a command in the foreground is use

	f.runner(runner.Config{Name: "second"})
	drain()
	for id, want := range map[string]string{"naps": "1 2 3", "busy": "work"} {
		if s := must(f.Sandbox(f.ctx, id)); s.State != schemas.SandboxSleeping {
			t.Errorf("after the drain: %+v", s)
		}
		if got := must(f.exec(id, "ls")); got != want || must(f.Sandbox(f.ctx, id)).Runner != "second" {
			t.Errorf("%s woke with %q, want %q on the other runner", id, got, want)
		}
		check(f.RemoveSandbox(f.ctx, id))
	}
	if scopes := must(checkpoint.Scopes(f.ctx, f.backend.Chunks)); len(scopes) > 0 {
		t.Errorf("chunks left: %v", scopes)
	}
}

func TestAnIdleSandboxCanBeDeleted(t *testing.T) {
	f := newSandboxFleet(t)
	f.runner(runner.Config{})
	must(f.create(schemas.SandboxSpec{ID: "a", IdleTimeout: moment, OnIdle: schemas.IdleDelete}))
	jobstest.Eventually(t, "it is gone", func() bool {
		_, err := f.Sandbox(f.ctx, "a")
		return errors.Is(err, jobs.ErrNotFound) && must(f.Runners(f.ctx))[0].VMs == 0
	})
}

func TestOnlyASleepingSandboxExpires(t *testing.T) {
	f := newFleet(t, options{upkeep: jobs.Upkeep{Retention: time.Second}})
	f.runner(runner.Config{})
	must(f.create(schemas.SandboxSpec{ID: "awake"}))
	must(f.create(schemas.SandboxSpec{ID: "asleep", IdleTimeout: moment}))
	jobstest.Eventually(t, "it has expired", func() bool {
		_, err := f.Sandbox(f.ctx, "asleep")
		return errors.Is(err, jobs.ErrNotFound)
	})
	f.awaitSandbox("awake", schemas.SandboxRunning)
}

func TestALostSandboxSaysSoUntilItIsWoken(t *testing.T) {
	f := newSandboxFleet(t)
	stores, reach := f.cuttable()
	f.runnerOn(stores, runner.Config{Name: "doomed", Lease: 3 * time.Second})
	must(f.create(schemas.SandboxSpec{ID: "a", CheckpointEvery: schemas.Off}))
	for cause, lose := range map[string]func(){
		"crashed":                  func() { _, _ = f.exec("a", "crash") },
		"runner doomed was silent": func() { reach(false) },
	} {
		must(f.exec("a", "touch", "unsaved"))
		lose()
		if s := f.awaitSandbox("a", schemas.SandboxLost); !strings.Contains(s.Message, cause) {
			t.Errorf("message is %q, want %q", s.Message, cause)
		}
		if _, err := f.exec("a", "ls"); !errors.Is(err, jobs.ErrLost) {
			t.Errorf("a call gave %v", err)
		}
		reach(true)
		jobstest.Eventually(t, "the runner is back", func() bool { return len(must(f.Runners(f.ctx))) == 1 })
		if must(f.WakeSandbox(f.ctx, "a")); must(f.exec("a", "ls")) != "" {
			t.Error("it has files that were never saved")
		}
	}
}

func TestASandboxFromATaskOutlivesIt(t *testing.T) {
	f := newSandboxFleet(t)
	f.runner(runner.Config{})
	f.submit(schemas.Task{ID: "failed", Env: map[string]string{"A": "1"}}, func(g *sim.Guest) int {
		g.WriteFile("evidence", []byte("x"))
		return 1
	})
	f.expect("failed", "failed", "exit")
	s := must(f.create(schemas.SandboxSpec{FromTask: "failed", IdleTimeout: moment, Files: map[string]schemas.File{"probe": {Text: "x"}}}))
	check(f.Remove(f.ctx, "failed"))
	f.awaitSandbox(s.ID, schemas.SandboxSleeping)
	if got := must(f.exec(s.ID, "ls")); got != "evidence probe" || s.Spec.Env["A"] != "1" {
		t.Errorf("has %q and %+v", got, s.Spec)
	}
}

func TestASandboxThatCannotStartIsNotKept(t *testing.T) {
	f := newSandboxFleet(t)
	f.runner(runner.Config{})
	if _, err := f.create(schemas.SandboxSpec{ID: "a", Secrets: []string{"KEY"}}); !errors.Is(err, jobs.ErrInvalid) || !strings.Contains(err.Error(), "secret KEY") {
		t.Errorf("got %v", err)
	}
	must(f.create(schemas.SandboxSpec{ID: "a", Tags: map[string]string{"chat": "1", "old": "x"}}))
	must(f.ChangeSandbox(f.ctx, "a", schemas.SandboxChange{Tags: map[string]*string{"chat": new("2"), "old": nil}}))
	for tag, want := range map[string]int{"1": 0, "2": 1} {
		if page := must(f.Sandboxes(f.ctx, jobs.Filter{Tags: map[string]string{"chat": tag}})); len(page.Sandboxes) != want {
			t.Errorf("chat=%s finds %+v", tag, page)
		}
	}
}
