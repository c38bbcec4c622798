package isolation

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// memoryBound is the most that the runner of the rogues may hold under any of these tasks.
	memoryBound = 256 * schemas.MiB

	moment = schemas.Duration(time.Second)
)

// ward is where tasks misbehave beside a neighbour.
type ward struct {
	*service
	neighbour *neighbour
}

func (s *service) testContainment(t *testing.T) {
	w := &ward{service: s, neighbour: s.startNeighbour(t)}
	t.Logf("with the neighbour alone, the runner's peak memory is %d MiB", w.peakMemory(t)/schemas.MiB)

	// The runner waits out this one's silence while the others run.
	deaf := w.start(t, schemas.Task{ID: "deaf", Timeout: 10 * moment, StopGracePeriod: new(moment)}, "exec rogue stop-init")
	for _, c := range []struct {
		name string
		test func(*testing.T)
	}{
		{"snooping", w.testSnooping},
		{"network policy", w.testNetworkPolicy},
		{"endless loop", w.testEndlessLoop},
		{"fork bomb", w.testForkBomb},
		{"full disk and memory", w.testFullDiskAndMemory},
		{"wrecking the VM", w.testWrecking},
		{"floods", w.testFloods},
		{"connections", w.testConnections},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.test(t)
			peak := w.peakMemory(t)
			if t.Logf("the runner's peak memory is %d MiB", peak/schemas.MiB); peak > memoryBound {
				t.Errorf("that is over %s", memoryBound)
			}
		})
	}
	deaf.expect(schemas.OutcomeTimeout)
	w.neighbour.finish()
	rig.Eventually(t, "no VM is left", func() bool { return len(w.runner.Descendants()) == 0 })
	w.runner.Stop(t)
}

func (w *ward) start(t *testing.T, spec schemas.Task, script string) task {
	t.Helper()
	spec.Queue = rogues
	return w.service.start(t, spec, script)
}

func (w *ward) peakMemory(t *testing.T) schemas.Size {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", w.runner.PID()))
	check(t, err)
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	var kib int64
	_, err = fmt.Sscan(line, &kib)
	check(t, err)
	return schemas.Size(kib) * schemas.KiB
}

func (w *ward) testEndlessLoop(t *testing.T) {
	loop := w.start(t, schemas.Task{ID: "loop", StopGracePeriod: new(moment)}, `trap '' TERM; echo looping; while :; do :; done`)
	loop.awaitOutput("looping")
	w.neighbour.step(t)
	if code := loop.cancel().expect(schemas.OutcomeCancelled).ExitCode; code == nil || *code != 137 {
		t.Errorf("it was not ended by SIGKILL: %+v", loop.status())
	}
}

func (w *ward) testForkBomb(t *testing.T) {
	bomb := w.start(t, schemas.Task{ID: "bomb", StopGracePeriod: new(moment)}, `
		bomb() { while :; do bomb & done; }
		bomb &
		exec sleep 3600`)
	bomb.awaitOutput("can't fork")
	w.neighbour.step(t)
	bomb.cancel().expect(schemas.OutcomeCancelled)
}

func (w *ward) testFullDiskAndMemory(t *testing.T) {
	hog := w.start(t, schemas.Task{ID: "hog", Disk: 32 * schemas.MiB, Memory: 32 * schemas.MiB, MaxMemory: 32 * schemas.MiB, OnOOM: schemas.OOMProcess}, `
		dd if=/dev/zero of=/dev/null bs=64M count=1; echo "the child ended with $?"
		truncate -s 1024G sparse
		dd if=/dev/zero of=full bs=1M
		rekindle checkpoint && echo saved
		exec sleep 3600`)
	hog.awaitOutput("saved")
	w.neighbour.step(t)
	hog.cancel().expect(schemas.OutcomeCancelled)
	rig.Contains(t, hog.output(), "the child ended with 137", "No space left on device")
	rig.Contains(t, hog.warnings(), "a process ran out of memory at 32 MiB")

	files, err := hog.client.ReadDir(rig.Context(t), hog.id, "/workspace")
	if check(t, err); len(files) != 2 || files[0].Size < 16<<20 || files[0].Size > 32<<20 || files[1].Size != 1<<40 {
		t.Errorf("its saved files are %+v", files)
	}
}

func (w *ward) testWrecking(t *testing.T) {
	wrecker := w.start(t, schemas.Task{ID: "wrecker"}, `
		case $REKINDLE_ATTEMPT in
		1) rekindle checkpoint whole; kill -KILL 1; kill -ABRT 1 ;;
		2) reboot -f ;;
		3) rogue garbage ;;
		4) rogue huge-frame ;;
		5) exec cat /run/rekindle/state ;;
		esac && sleep 3600`)
	const lost = schemas.OutcomeLost
	status := wrecker.expect(lost, lost, lost, lost, schemas.OutcomeSucceeded)
	for i, cause := range []string{"halted", "halted", "protocol violation: unexpected bytes", "4294967295"} {
		rig.Contains(t, status.Attempts[i].Message, cause)
	}
	rig.Contains(t, wrecker.output(), "whole")
	w.neighbour.step(t)
}

func (w *ward) testFloods(t *testing.T) {
	const kept = 16 << 20
	output, checkpoints := int64(scale)*kept*3/2, int64(scale)*10
	flood := w.start(t, schemas.Task{ID: "flood"}, "exec rogue flood")
	flood.await("flooded", func(s schemas.Status) bool {
		return s.Progress != nil && s.Progress.Done >= output && s.Checkpoint != nil && s.Checkpoint.Seq >= checkpoints
	})
	w.neighbour.step(t)
	status := flood.cancel().expect(schemas.OutcomeCancelled)
	t.Logf("it printed %d MiB, and made %d checkpoints of 512 KiB", status.Progress.Done>>20, status.Checkpoint.Seq)
	got, err := flood.keptOutput()
	if len(got) > kept+kept/8 || !strings.HasSuffix(got, "last words") {
		t.Errorf("%d bytes of output are kept, which end in %.40q", len(got), got[max(0, len(got)-40):])
	}
	if lost, ok := errors.AsType[*client.OutputLostError](err); !ok || lost.Bytes+int64(len(got)) < status.Progress.Done {
		t.Errorf("of %d bytes printed, %d are kept, and the reader is told: %v", status.Progress.Done, len(got), err)
	}
}

func (w *ward) testConnections(t *testing.T) {
	if !large {
		t.Skip("512 connections are slow to emulate: run `make test-isolation`")
	}
	download := make([]byte, 512<<10) // more than the buffers on the way hold
	w.pages.HandleFunc("/download", func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(download) // it is never read
		<-r.Context().Done()
	})
	dialer := w.start(t, schemas.Task{ID: "dialer", Memory: 256 * schemas.MiB}, "exec rogue connect")
	dialer.awaitOutput("opened")
	w.neighbour.step(t)
	dialer.cancel().expect(schemas.OutcomeCancelled)
	rig.Contains(t, dialer.output(), "opened 512 of 2000")
	rig.Contains(t, dialer.warnings(), "512")
}
