package sim_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/memstore"
	"github.com/rekindle-vm/rekindle/checkpoint/tree"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const memory = 64 << 20

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func boot(t *testing.T, config vm.Config, program sim.Program) *vm.VM {
	t.Helper()
	config.VCPUs, config.Memory, config.Disk = 1, memory, 1<<30
	box, err := vm.Start(t.Context(), sim.New(program), config)
	must(t, err)
	t.Cleanup(func() { must(t, box.Close()) })
	return box
}

func start(t *testing.T, box *vm.VM, cmd vm.Command) *vm.Process {
	t.Helper()
	cmd.Args = []string{"job", "now"}
	p, err := box.Run(t.Context(), cmd)
	must(t, err)
	return p
}

func wantCode(t *testing.T, p *vm.Process, code int) {
	t.Helper()
	if exit, err := p.Wait(t.Context()); err != nil || exit.Code != code {
		t.Fatalf("ended with %+v, %v; want code %d", exit, err, code)
	}
}

func TestProgramSeesItsTaskAndIsHeard(t *testing.T) {
	config := vm.Config{
		Env: map[string]string{"A": "b=c"}, Input: []byte("7"), State: []byte("before"),
		Files: []vm.InitialFile{{Path: "in", Open: func(context.Context) (io.ReadCloser, error) { return io.NopCloser(bytes.NewBufferString("text")), nil }}},
	}
	box := boot(t, config, func(g *sim.Guest) int {
		in, err := g.ReadFile("/workspace/in")
		_, _ = fmt.Fprintf(g.Stdout, "%s %s %d %s %s %s %v\n", g.Args, g.Env["A"], g.Memory>>20, g.Input, g.State, in, err)
		g.Progress(1, 2, "half")
		g.ChildOOM()
		_, _ = fmt.Fprintln(g.Stderr, g.Checkpoint([]byte("after")), g.Result([]byte("[]")), g.Result([]byte("[")))
		return 3
	})
	var heard bytes.Buffer
	var result string
	wantCode(t, start(t, box, vm.Command{Stdout: &heard, Stderr: &heard, Hooks: vm.Hooks{
		Progress:   func(done, total int64, message string) { fmt.Fprintln(&heard, done, total, message) },
		ChildOOM:   func() { fmt.Fprintln(&heard, "child") },
		Checkpoint: func(_ context.Context, state []byte) error { return fmt.Errorf("no room for %s", state) },
		Result:     func(json []byte) error { result = string(json); return nil },
	}}), 3)
	want := "[job now] b=c 64 7 before text <nil>\n1 2 half\nchild\nno room for after <nil> the result is not JSON\n"
	if heard.String() != want || result != "[]" {
		t.Errorf("heard %q and the result %q, want %q", &heard, result, want)
	}
}

func TestFilesComeBackAsAtTheLastCheckpoint(t *testing.T) {
	big := bytes.Repeat([]byte("0123456789"), tree.BlockSize/4)
	box := boot(t, vm.Config{}, func(g *sim.Guest) int {
		for _, name := range []string{"a/kept", "a-dropped", "/tmp/scratch"} {
			g.WriteFile(name, nil)
		}
		first := g.Checkpoint(nil)
		g.Remove("a-dropped")
		g.WriteFile("a/b/big", big)
		refused := g.Checkpoint([]byte("refuse"))
		if last := g.Checkpoint(nil); first != nil || refused == nil || last != nil {
			return 1
		}
		g.WriteFile("late", nil)
		return 0
	})
	writer, err := checkpoint.NewWriter(t.Context(), &memstore.Store{}, checkpoint.Scope{ID: "t", Incarnation: "i"}, "token", "", 0)
	must(t, err)
	wantCode(t, start(t, box, vm.Command{Hooks: vm.Hooks{Checkpoint: func(ctx context.Context, state []byte) error {
		var changes bytes.Buffer
		if err := box.Changes(ctx, &changes); err != nil || len(state) > 0 {
			return errors.Join(err, errors.New("refused"))
		}
		draft, err := writer.Save(ctx, &changes)
		if err != nil {
			return err
		}
		return errors.Join(draft.Committed(ctx), box.AckChanges(ctx))
	}}}), 0)

	wantCode(t, start(t, boot(t, vm.Config{Restore: writer.Restore}, func(g *sim.Guest) int {
		data, err := g.ReadFile("a/b/big")
		if want := []string{"/workspace/a/b/big", "/workspace/a/kept"}; !slices.Equal(g.Files(), want) || !bytes.Equal(data, big) {
			t.Errorf("restored %q, with %d bytes and %v; want %q", g.Files(), len(data), err, want)
		}
		return 0
	}), vm.Command{}), 0)
}

func TestWaysToDie(t *testing.T) {
	for name, c := range map[string]struct {
		die  func(*sim.Guest)
		exit vm.Exit
		lost driver.Cause
	}{
		"OOM":     {die: (*sim.Guest).OOM, exit: vm.Exit{Code: 137, OOM: true, PeakMemory: memory}},
		"Crash":   {die: (*sim.Guest).Crash, lost: driver.Crashed},
		"HostOOM": {die: (*sim.Guest).HostOOM, lost: driver.HostOOM},
	} {
		started := make(chan struct{})
		box := boot(t, vm.Config{}, func(g *sim.Guest) int {
			<-started
			c.die(g)
			t.Errorf("%s returned", name)
			return 0
		})
		p := start(t, box, vm.Command{})
		close(started)
		exit, err := p.Wait(t.Context())
		var cause driver.Cause
		if lost, ok := errors.AsType[*vm.LostError](err); ok {
			cause = lost.Cause
		}
		if exit != c.exit || cause != c.lost {
			t.Errorf("%s ended with %+v, %v", name, exit, err)
		}
	}
}

func TestSignals(t *testing.T) {
	for signal, code := range map[syscall.Signal]int{syscall.SIGTERM: 9, syscall.SIGKILL: 137} {
		p := start(t, boot(t, vm.Config{}, func(g *sim.Guest) int {
			g.Sleep(time.Hour)
			return 9
		}), vm.Command{})
		must(t, p.Signal(t.Context(), signal))
		wantCode(t, p, code)
	}
}

func TestPausedGuestDoesNothing(t *testing.T) {
	var acts atomic.Int64
	box := boot(t, vm.Config{}, func(g *sim.Guest) int {
		for {
			g.Do(func() { acts.Add(1) })
		}
	})
	start(t, box, vm.Command{})
	for _, stop := range []func() error{box.Pause, box.Pause, box.Close} {
		must(t, box.Resume())
		for from := acts.Load(); acts.Load() == from; {
			time.Sleep(time.Millisecond)
		}
		must(t, stop())
		before := acts.Load()
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		if err := box.Changes(ctx, io.Discard); err == nil {
			t.Error("a stopped guest answered a call")
		}
		<-ctx.Done()
		cancel()
		if after := acts.Load(); after != before {
			t.Fatalf("a stopped guest acted %d times", after-before)
		}
	}
}
