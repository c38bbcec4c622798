package data

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

// greedyScript stays well within the task's memory, so the guest kills nothing.
const greedyScript = `
	if [ ! -e /run/rekindle/state ]; then
		echo saved > note
		rekindle checkpoint ready
		$GATE
		dd if=/dev/zero of=/dev/null bs=400M count=1
	fi
	cat note`

func hostOOM(t *testing.T, f *fleet, runner *rig.Daemon) {
	gate := newGate(t)
	f.submit(t, schemas.Task{
		ID: "greedy", Image: busybox(t), Command: shell(greedyScript), Memory: 512 * schemas.MiB, Retries: new(0),
		Network: hostOnly, Env: map[string]string{"GATE": gate.command},
	})
	open := gate.await(t, f, "greedy")
	defer func() { // a skip must not leave the task to the next test
		open()
		f.CLI(t, "wait", "greedy")
	}()
	squeeze(t, runner.OnlyMonitor(t), 320*mib)
	open()

	s := f.finish(t, "greedy", schemas.OutcomeOOM, schemas.OutcomeSucceeded)
	rig.Contains(t, s.Attempts[0].Message, "the host killed its VM")
	if *s.Attempts[0].ExitCode != 137 || s.Attempts[1].ResumedFrom != 1 || s.Attempts[1].MemoryBytes != 1024*mib {
		t.Errorf("attempts are %+v", s.Attempts)
	}
	rig.Contains(t, f.CLI(t, "logs", "--attempt", "2", "greedy").OK(t), "saved")
}

var vmCgroup = regexp.MustCompile(`(?m)^\d+:(memory)?:(.*/rekindle-[^/\n]+)$`)

// squeeze lowers the limit of the cgroup that holds a monitor and nothing else.
func squeeze(t *testing.T, pid, limit int) {
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	must(t, err)
	match := vmCgroup.FindStringSubmatch(string(table))
	if match == nil {
		t.Skip("a host OOM kill needs a cgroup to stage it in, and the runner may not make one here")
	}
	dir := filepath.Join("/sys/fs/cgroup", match[1], match[2])
	if members, err := os.ReadFile(filepath.Join(dir, "cgroup.procs")); strings.TrimSpace(string(members)) != fmt.Sprint(pid) {
		t.Fatalf("cgroup %s holds %q, not just %d: %v", dir, members, pid, err)
	}
	// Each version of cgroups has two of these files.
	for _, setting := range []struct {
		file  string
		value int
	}{{"memory.swappiness", 0}, {"memory.limit_in_bytes", limit}, {"memory.swap.max", 0}, {"memory.max", limit}} {
		path := filepath.Join(dir, setting.file)
		if _, err := os.Stat(path); err == nil {
			must(t, os.WriteFile(path, fmt.Append(nil, setting.value), 0o644))
		}
	}
}

// busyScript's first attempt never stops writing, so a freeze catches it with
// writes on their way. The second checks that its state and files match.
const busyScript = `
	if [ "$REKINDLE_ATTEMPT" = 1 ]; then
		for i in $(seq 100000); do
			echo "$i" > step
			rekindle progress "$i" 100000
			rekindle result '"stale"'
			rekindle checkpoint "$i" || true
		done
	fi
	[ "$(cat step)" = "$(cat /run/rekindle/state)" ]
	echo successor > step
	rekindle progress 1 1 successor
	rekindle checkpoint successor
	$GATE
	rekindle result '"successor"'`

// freezeAndThaw leaves the runner stopped.
func freezeAndThaw(t *testing.T, f *fleet, frozen *rig.Daemon) {
	gate, chunks := newGate(t), openChunks(t, f)
	mark := chunks.state(t).LastSeq
	f.submit(t, schemas.Task{
		ID: "busy", Image: busybox(t), Command: shell(busyScript), Network: hostOnly, Env: map[string]string{"GATE": gate.command},
	})
	rig.Eventually(t, "the task is under way", func() bool {
		last := f.status(t, "busy").Checkpoint
		return last != nil && last.Seq >= 3
	})
	must(t, syscall.Kill(frozen.PID(), syscall.SIGSTOP))
	f.startRunner(t, "--name", "successor")
	open := gate.await(t, f, "busy")
	before := f.observe(t, "busy")

	must(t, syscall.Kill(frozen.PID(), syscall.SIGCONT))
	frozen.AwaitNoVM(t)
	frozen.Stop(t) // whatever it would write, it has written now
	if diff := cmp.Diff(before, f.observe(t, "busy")); diff != "" {
		t.Errorf("the thawed runner changed the task:\n%s", diff)
	}

	open()
	s := f.finish(t, "busy", schemas.OutcomeLost, schemas.OutcomeSucceeded)
	if string(s.Result) != `"successor"` || s.Attempts[1].Runner != "successor" || s.Attempts[1].ResumedFrom < 3 {
		t.Errorf("the task ended as %+v", s)
	}
	f.CLI(t, "rm", "busy").OK(t)
	if n := chunks.storedAfter(t, mark); n > 0 {
		t.Errorf("%d bytes outlive the task", n)
	}
}

// observe reads a task's status and its checkpoint.
func (f *fleet) observe(t *testing.T, id string) map[string]string {
	state, err := f.client.State(rig.Context(t), id)
	must(t, err)
	return map[string]string{
		"status": f.CLI(t, "status", "--json", id).OK(t),
		"files":  f.CLI(t, "cp", id+":/workspace", "-").OK(t),
		"state":  string(state),
	}
}
