package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

// asking kills one receiver, makes another beside a sleep and a timer, and then reads an answer of several pieces.
const asking = `
rekindle receive killed & until [ -e kill ]; do sleep 0.1; done; kill $!; wait $! 2>&- || true
sleep 3600 & echo $! >sleeper
mkfifo /tmp/silent; read -t 3600 line <>/tmp/silent & echo $! >timer
rekindle receive go | cat
rekindle wait child | wc -c`

// requests checks that a program's pending request outlives control connections, snapshots and restores.
func (s *suite) requests(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	v := s.travel(t, vm.Config{VCPUs: 1, Memory: 64 * mib, Disk: 64 * mib, ServesRequests: true, Taken: map[string]int{"go": 2}}, asking)
	_, noSnapshots := s.driver.SnapshotKind()
	v.awaitRequest(ctx, t, "killed")
	must(t, v.PutFile(ctx, proto.Workspace+"/kill", nil, bytes.NewReader(nil)))
	id, _ := v.awaitRequest(ctx, t, "go")
	must(t, v.Reconnect(ctx))
	if noSnapshots == nil {
		v.checkActivity(ctx, t)
		v.move(t)
	}
	if again, request := v.awaitRequest(ctx, t, "go"); again != id || request.Taken != 2 {
		t.Errorf("request %d came back as %d: %+v", id, again, request)
	}
	must(t, v.Answer(ctx, id, 0, func(w io.Writer) error {
		_, err := io.WriteString(w, "true\n")
		return err
	}))

	line := append(append([]byte(`"state":"succeeded"`), make([]byte, 2*proto.MaxPiece)...), '\n')
	id, _ = v.awaitRequest(ctx, t, "")
	stopped, stop := context.WithCancel(ctx)
	_ = v.Answer(stopped, id, 0, func(w io.Writer) error { // it breaks off, as it does when its runner leaves
		defer stop()
		_, err := w.Write(line[:proto.MaxPiece+1])
		return err
	})
	if noSnapshots == nil {
		v.snapshot(t)
	}
	if _, request := v.awaitRequest(ctx, t, ""); request.Answered != proto.MaxPiece {
		t.Errorf("the guest has %d bytes of the answer", request.Answered)
	}
	list, err := v.Requests(ctx, 0)
	if must(t, err); list.Taken["go"] != 3 || list.Taken["killed"] != 0 {
		t.Errorf("the signals taken are %v", list.Taken)
	}
	must(t, v.Answer(ctx, id, 100, func(w io.Writer) error {
		_, err := w.Write(line)
		return err
	}))
	if got, want := v.finish(t), fmt.Sprintf("true\n%d\n", len(line)); got != want {
		t.Errorf("it printed %q, want %q", got, want)
	}
}

// awaitRequest returns once the only request has a name.
func (v *traveller) awaitRequest(ctx context.Context, t *testing.T, name string) (proto.RequestID, proto.Request) {
	t.Helper()
	for known := uint64(0); ; {
		list, err := v.Requests(ctx, known)
		must(t, err)
		if known = list.Version; len(list.IDs) != 1 {
			continue
		}
		if request, err := v.Request(ctx, list.IDs[0]); err == nil && request.Name == name {
			return list.IDs[0], request
		}
	}
}

// checkActivity checks that a sleep and a timer count as work even after a snapshot was called off, and that a pipeline which waits does not.
func (v *traveller) checkActivity(ctx context.Context, t *testing.T) {
	busy := func() bool {
		activity, err := v.Activity(ctx)
		must(t, err)
		return activity.Busy
	}
	calledOff := errors.New("called off")
	if _, err := v.Capture(ctx, vm.CaptureOptions{Last: true, Freeze: true, Confirm: func(context.Context) error { return calledOff }}); !errors.Is(err, calledOff) {
		t.Fatalf("the capture gave %v", err)
	}
	for _, last := range []string{"sleeper", "timer"} {
		for range 10 {
			if !busy() {
				t.Fatalf("the %s does not count as work", last)
			}
		}
		v.output(t, "kill $(cat "+last+")")
	}
	eventually(t, "the guest is idle", func() bool { return !busy() })
}
