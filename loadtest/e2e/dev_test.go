package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestDev(t *testing.T) {
	dev, image := rig.Dev(t, t.TempDir()), busybox(t)
	for name, test := range map[string]func(*testing.T, *rig.Daemon, string){
		"a NATS client publishes and follows": testPlainNATS,
		"run from each kind of image":         testRun,
		"an OOM costs one step":               testOOM,
		"bad tasks hold up no other":          testBadTasks,
		"cancel and retry":                    testCancel,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, dev, image)
		})
	}
}

func testPlainNATS(t *testing.T, dev *rig.Daemon, image string) {
	conn, events := subscribe(t, dev, "rekindle.progress.plain")
	_, logs := subscribe(t, dev, "rekindle.logs.plain")
	task := fmt.Sprintf(`
id: plain
image: %s
memory: 64MiB
input: {big: 123456789012345678901234567890}
command: |
  echo "$REKINDLE_TASK_ID $REKINDLE_ATTEMPT"
  rekindle progress 1 2 half && rekindle checkpoint one && rekindle result - < /run/rekindle/input.json
`, image)
	if err := conn.Publish("rekindle.submit", []byte(task)); err != nil {
		t.Fatal(err)
	}

	var types []schemas.EventType
	var last schemas.Event
	for !last.Type.Final() {
		if e := nextEvent(t, events); e.Seq > last.Seq {
			last, types = e, append(types, e.Type)
		}
	}
	if want := []schemas.EventType{"queued", "started", "progress", "checkpoint", "succeeded"}; !slices.Equal(types, want) {
		t.Errorf("events are %v, want %v", types, want)
	}
	if want := `{"big":123456789012345678901234567890}`; string(last.Result) != want {
		t.Errorf("result is %s, want %s", last.Result, want)
	}
	if msg, err := logs.NextMsg(rig.Timeout); err != nil || string(msg.Data) != "plain 1\n" {
		t.Errorf("output is %v, %v", msg, err)
	}
	for path, want := range map[string]string{
		"/status/plain": `"state":"succeeded"`, "/v1/tasks/plain/state": "one", "/v1/tasks/plain/logs": "plain 1",
	} {
		_, body := call(t, http.MethodGet, dev.URL+path, "")
		rig.Contains(t, body, want)
	}
}

func testRun(t *testing.T, dev *rig.Daemon, _ string) {
	img := rig.Busybox(t)
	for i, image := range []string{imagetest.StartRegistry(t).Push(t, "team/busybox:1", img), "docker-archive:" + imagetest.Archive(t, img)} {
		id := fmt.Sprint("run-", i)
		got := dev.CLI(t, "run", "--id", id, "-e", "WHO=world", image, "sh", "-c", `echo "hello $WHO"; echo oops >&2; echo kept > out.txt; exit 7`)
		if got.Code != 7 || got.Stdout != "hello world\n" || !strings.Contains(got.Stderr, "oops\n") {
			t.Errorf("run %s: %+v", image, got)
		}
		dest := filepath.Join(t.TempDir(), "out.txt")
		dev.CLI(t, "cp", id+":/workspace/out.txt", dest).OK(t)
		if text, err := os.ReadFile(dest); string(text) != "kept\n" {
			t.Errorf("the failed task's file holds %q, %v", text, err)
		}
		rig.Contains(t, dev.CLI(t, "ls", "--state", "failed").OK(t), id)
		rig.Contains(t, dev.CLI(t, "status", id).OK(t), "exited with code 7")
		rig.Contains(t, dev.CLI(t, "logs", id).OK(t), "hello world")
	}
}

func testOOM(t *testing.T, dev *rig.Daemon, image string) {
	got := dev.CLI(t, "run", "--id", "oom", "-m", "32MiB", "--max-memory", "64MiB", image, "sh", "-ec", `
		if [ ! -e /run/rekindle/state ]; then
			printf '#!/bin/sh\necho installed\n' > /bin/tool; chmod +x /bin/tool
			rm /bin/vi
			rekindle checkpoint set-up
			echo unsaved > /workspace/late
			dd if=/dev/zero of=/dev/null bs=80M count=1 2>/dev/null
		fi
		dd if=/dev/zero of=/dev/null bs=40M count=1 2>/dev/null
		echo "$(cat /run/rekindle/state) $(tool) $(ls /bin/vi /workspace/late 2>/dev/null | wc -l)"`)
	if got.OK(t) != "set-up installed 0\n" {
		t.Errorf("the resumed attempt saw %q", got.Stdout)
	}
	s := status(t, dev, "oom")
	rig.Contains(t, got.Stderr, "memory grew to 64 MiB", "resuming from checkpoint 1")
	if outcomes(s) != "oom succeeded" || s.Attempts[1].ResumedFrom != 1 || s.Attempts[1].MemoryBytes != 64<<20 || *s.Attempts[0].ExitCode != 137 {
		t.Errorf("attempts are %+v", s.Attempts)
	}
}

func testBadTasks(t *testing.T, dev *rig.Daemon, image string) {
	conn, rejected := subscribe(t, dev, "rekindle.rejected")
	missing := imagetest.StartRegistry(t).Host + "/no/such:image"
	for _, task := range []string{
		"{not json",
		"id: bad-key\nimage: x\nmemroy: 1GiB",
		"id: bad-image\nimage: " + missing,
		"id: bad-command\ncommand: [frobnicate]\nimage: " + image,
		"id: bad-size\nmemory: 900GiB\nimage: " + image,
		"id: good\ncommand: exit 0\nimage: " + image,
	} {
		if _, err := conn.Request("rekindle.submit", []byte(task), rig.Timeout); err != nil {
			t.Fatal(err)
		}
	}
	rig.Contains(t, nextEvent(t, rejected).Message, "line 1")
	rig.Contains(t, nextEvent(t, rejected).Message, "memroy", "memory")

	rig.Eventually(t, "the good task is admitted", func() bool { return dev.CLI(t, "status", "good").Code == 0 })
	dev.CLI(t, "wait", "good").OK(t)
	for id, cause := range map[string]string{"bad-image": missing, "bad-command": "frobnicate"} {
		if dev.CLI(t, "wait", id).Code == 0 {
			t.Errorf("wait %s exited 0", id)
		}
		s := status(t, dev, id)
		if rig.Contains(t, s.Message, cause); s.State != schemas.StateFailed || outcomes(s) != "setup" {
			t.Errorf("%s is %s after %q", id, s.State, outcomes(s))
		}
	}
	rig.Contains(t, status(t, dev, "bad-size").Message, "needs 900 GiB; the largest runner on queue default has")

	code, body := call(t, http.MethodPost, dev.URL+"/v1/tasks", `{"image": "x", "memory": 128}`)
	if rig.Contains(t, body, "memory", "unit"); code/100 != 4 {
		t.Errorf("a size with no unit got HTTP %d", code)
	}
}

func testCancel(t *testing.T, dev *rig.Daemon, image string) {
	dev.CLI(t, "run", "-d", "--id", "cancel", image, "sh", "-c", `
		[ -n "$AGAIN" ] && { cat /run/rekindle/state; exit; }
		trap 'echo goodbye; exit 0' TERM
		rekindle checkpoint asleep
		sleep 600 & wait`).OK(t)
	rig.Eventually(t, "it has a checkpoint", func() bool { return status(t, dev, "cancel").Checkpoint != nil })
	dev.CLI(t, "cancel", "cancel").OK(t)
	rig.Contains(t, dev.CLI(t, "watch", "cancel").Stdout, "cancelled")
	rig.Contains(t, dev.CLI(t, "logs", "cancel").OK(t), "goodbye")

	dev.CLI(t, "retry", "-e", "AGAIN=1", "cancel").OK(t)
	dev.CLI(t, "wait", "cancel").OK(t)
	if got := dev.CLI(t, "logs", "--attempt", "2", "cancel").OK(t); got != "asleep" {
		t.Errorf("the retry saw the state %q", got)
	}
}
