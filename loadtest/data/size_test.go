package data

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

// workspaces runs tasks one after another on one runner, and measures what they cost.
type workspaces struct {
	*fleet
	runner *rig.Daemon
	// idle is the runner's memory before its first task.
	idle   int
	chunks chunks
	image  string
}

// workspaceScript fills a workspace in its first attempt. The second describes
// what it finds, and then overwrites 1 MiB, across the boundaries of blocks.
const workspaceScript = `
	if [ "$REKINDLE_ATTEMPT" = 1 ]; then
		workspace fill "$BYTES" "$FILES"
		workspace list > /before
		rekindle checkpoint filled
		$GATE
		rm -r /workspace/*
		exit 75
	fi
	workspace list > /after
	rekindle checkpoint listed
	$GATE
	dd if=/dev/urandom of=big-1 bs=4096 seek=129 count=256 conv=notrunc
	rekindle checkpoint overwritten
	$GATE`

func (w workspaces) roundTrip(t *testing.T, id string, bytes, files int) {
	f, gate := w.fleet, newGate(t)
	f.submit(t, schemas.Task{
		ID: id, Image: w.image, Command: shell(workspaceScript), Network: hostOnly, RetryOnExit: schemas.ExitCodes{Codes: []int{75}},
		Env: map[string]string{"BYTES": fmt.Sprint(bytes), "FILES": fmt.Sprint(files), "GATE": gate.command},
	})
	bounded := func(what string) {
		growth := memoryOf(t, w.runner, "VmHWM") - w.idle
		if t.Logf("%s: the runner's peak is %d MiB over its idle %d MiB", what, growth/mib, w.idle/mib); growth >= 100*mib {
			t.Error("want less than 100 MiB")
		}
	}

	open := gate.await(t, f, id)
	bounded("saved")
	open()

	open = gate.await(t, f, id)
	bounded("restored")
	before := f.read(t, id, "/before")
	expectSameLines(t, f.read(t, id, "/after"), before)
	rig.Contains(t, before, fmt.Sprintf("size=%d 0-", bytes/2), "size=68719476736 5368709120-5368717312:", `user.note="a\x00b"`)
	if n := strings.Count(before, "\n"); n < files {
		t.Errorf("the workspace had only %d paths", n)
	}
	mark := w.chunks.state(t).LastSeq
	open()

	open = gate.await(t, f, id)
	stored := w.chunks.storedAfter(t, mark)
	if t.Logf("overwriting 1 MiB of %d MiB stored %d KiB", bytes/2/mib, stored>>10); stored < mib || stored >= 4*mib {
		t.Error("want 1 to 4 MiB")
	}
	open()
	f.finish(t, id, schemas.OutcomeExit, schemas.OutcomeSucceeded)
}

// editScript tells the size of its files, in the state of its last checkpoint.
const editScript = `
	if [ "$REKINDLE_ATTEMPT" = 1 ]; then
		for i in $(seq 2 "$ROUNDS"); do
			workspace edit "$i"
			rekindle checkpoint "$i"
		done
		workspace list > /before
		rekindle checkpoint "$(du -sk . | cut -f1)"
		exit 75
	fi
	workspace list > /after`

func (w workspaces) manyCheckpoints(t *testing.T) {
	f, rounds, mark := w.fleet, int64(scaled(15, 1000)), w.chunks.state(t).LastSeq
	f.submit(t, schemas.Task{
		ID: "edit", Image: w.image, Command: shell(editScript), RetryOnExit: schemas.ExitCodes{Codes: []int{75}},
		Env: map[string]string{"ROUNDS": fmt.Sprint(rounds)},
	})
	if s := f.finish(t, "edit", schemas.OutcomeExit, schemas.OutcomeSucceeded); s.Attempts[1].ResumedFrom != rounds {
		t.Errorf("it resumed from checkpoint %d of %d", s.Attempts[1].ResumedFrom, rounds)
	}
	expectSameLines(t, f.read(t, "edit", "/after"), f.read(t, "edit", "/before"))

	state, err := f.client.State(rig.Context(t), "edit")
	must(t, err)
	live, stored := kibibytes(t, string(state)), w.chunks.storedAfter(t, mark)
	if t.Logf("%d checkpoints: %d KiB stored for %d KiB of files", rounds, stored>>10, live>>10); stored >= 2*live+64<<10 {
		t.Error("want less than twice the files plus 64 KiB")
	}
}

func expectSameLines(t *testing.T, got, want string) {
	t.Helper()
	gotLines, wantLines := strings.Split(got, "\n"), strings.Split(want, "\n")
	for i := range min(len(gotLines), len(wantLines)) {
		if gotLines[i] != wantLines[i] {
			t.Fatalf("the resumed attempt found\n%s\nin place of\n%s", gotLines[i], wantLines[i])
		}
	}
}
