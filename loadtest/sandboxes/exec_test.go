package sandboxes

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

func testExec(t *testing.T, w *world, b box) {
	e := shell(`cat; echo "$GREETING $NAME $(nproc) $(id -u) $PWD"; echo "$KEY" >&2; exit 3`)
	e.Stdin, e.Env, e.User, e.Workdir = "é ", map[string]string{"NAME": "$you"}, "app", "/tmp"
	equal(t, b.exec(e), schemas.ExecResult{Exit: schemas.Exit{ExitCode: 3}, Stdout: "é hello $you 2 1000 /tmp\n", Stderr: "***\n"})
	equal(t, b.exec(schemas.Exec{Command: []string{"absent"}}).ExitCode, 127)

	e = shell("echo begun; sleep 600")
	e.Timeout = schemas.Duration(time.Second)
	equal(t, b.exec(e).Exit, schemas.Exit{ExitCode: 137, TimedOut: true})

	flood := b.exec(shell("echo first; head -c 3000000 /dev/zero; echo last"))
	if out := flood.Stdout; !flood.Truncated || len(out) != 1<<20 || !strings.HasPrefix(out, "first\n") || !strings.HasSuffix(out, "last\n") {
		t.Errorf("a flood gave %d bytes, truncated %v", len(out), flood.Truncated)
	}

	// Files and background processes carry over, and shell state does not.
	b.sh("cd /tmp; X=1; echo kept > note; sleep 601 &")
	equal(t, b.sh(`echo "$PWD,$X"; cat /tmp/note`), "/workspace,\nkept\n")
	b.awaitSleeper("601", true)

	const route = "POST /v1/sandboxes/chat/exec"
	call(t, w.Daemon, aliceToken, route, `{"comand": "ls"}`).want(t, 422, `did you mean \"command\"`, `"field":"comand"`)
	call(t, w.Daemon, aliceToken, route, "").want(t, 422, "empty")
	call(t, w.Daemon, aliceToken, route, `{"command": "ls", "user": "stranger"}`).want(t, 422, "stranger")
	call(t, w.Daemon, aliceToken, route, `{"command": "sh", "terminal": true}`).want(t, 422, "processes")
	call(t, w.Daemon, aliceToken, route, `{"command": "cat", "stdin": "`+strings.Repeat("x", 600<<10)+`"}`).want(t, 413, "in files")
}

const hog = "dd if=/dev/zero of=/dev/null bs=100M count=1"

func testOutOfMemory(t *testing.T, _ *world, b box) {
	bystander := b.start(shell("sleep 600"))
	equal(t, b.exec(shell(hog+"; echo survived")), schemas.ExecResult{Exit: schemas.Exit{ExitCode: 137, OOM: true}})
	if process, err := b.Process(rig.Context(t), bystander); err != nil || process.Exit != nil {
		t.Errorf("another command is now %+v, %v", process, err)
	}
	check(t, b.RemoveProcess(rig.Context(t), bystander))
}

func testLeavingKills(t *testing.T, _ *world, b box) {
	for _, run := range []func(context.Context, schemas.Exec){
		func(ctx context.Context, e schemas.Exec) { _, _ = b.Exec(ctx, e) },
		func(ctx context.Context, e schemas.Exec) { _, _ = b.Stream(ctx, e, client.Streams{}) },
	} {
		ctx, leave := context.WithCancel(t.Context())
		go run(ctx, shell("sleep 602; true"))
		b.awaitSleeper("602", true)
		leave()
		b.awaitSleeper("602", false)
	}
}

func testLimits(t *testing.T, _ *world, b box) {
	const atOnce, remembered = 48, 64
	ctx := rig.Context(t)
	check(t, b.RemoveProcess(ctx, "service"))
	var ids []string
	for range atOnce {
		ids = append(ids, b.start(schemas.Exec{Command: []string{"sleep", "600"}}))
	}
	_, err := b.Exec(ctx, shell("true"))
	refused(t, err, client.ErrBusy, "48")
	_, err = b.ReadDir(ctx, "/")
	refused(t, err, client.ErrBusy)

	for _, id := range ids { // a full sandbox can still be relieved
		check(t, b.Signal(ctx, id, "KILL"))
	}
	_, err = b.Attach(ctx, ids[0], client.Streams{})
	check(t, err)
	for len(ids) <= remembered {
		ids = append(ids, b.start(schemas.Exec{Command: []string{"true"}}))
	}
	processes, err := b.Processes(ctx)
	check(t, err)
	processes = slices.DeleteFunc(processes, func(p schemas.Process) bool { return p.Detached })
	equal(t, len(processes), remembered)
	equal(t, processes[0].ID, ids[1])
	for _, p := range processes {
		check(t, b.RemoveProcess(ctx, p.ID))
	}
}

func testDaemons(t *testing.T, w *world, b box) {
	ctx := rig.Context(t)
	listed := func(word string) (found schemas.Process) {
		processes, err := b.Processes(ctx)
		check(t, err)
		for _, p := range processes {
			if slices.Contains(p.Command, word) {
				found = p
			}
		}
		return found
	}
	b.sh(`setsid sh -c 'sleep 7001; :' parent "$KEY" >/dev/null 2>&1 &`)
	b.awaitSleeper("7001", true)
	daemon := listed("parent")
	if want := []string{"sh", "-c", "sleep 7001; :", "parent", "***"}; !daemon.Detached || !slices.Equal(daemon.Command, want) || listed("7001").ID != "" {
		t.Fatalf("it is listed as %+v, want %q without its child", daemon, want)
	}
	if age := time.Since(daemon.StartedAt); age < -time.Minute || age > rig.Timeout {
		t.Errorf("it started at %s", daemon.StartedAt)
	}
	rig.Contains(t, w.CLI(t, "sandbox", "ps", "chat").OK(t), daemon.ID)
	_, err := b.Attach(ctx, daemon.ID, client.Streams{})
	refused(t, err, client.ErrConflict, "no output")
	refused(t, b.Signal(ctx, "pid-1", "KILL"), client.ErrNotFound)
	refused(t, b.Signal(ctx, "pid--1", "KILL"), client.ErrNotFound)

	check(t, b.RemoveProcess(ctx, daemon.ID))
	equal(t, listed("parent").ID, "")
	b.awaitSleeper("7001", false)

	started := b.start(schemas.Exec{Command: []string{"sleep", "7002"}})
	equal(t, listed("7002").ID, started)
	check(t, b.Signal(ctx, started, "KILL"))
	rig.Eventually(t, "it is listed as killed", func() bool { return listed("7002").Exit != nil })
	check(t, b.RemoveProcess(ctx, started))
}
