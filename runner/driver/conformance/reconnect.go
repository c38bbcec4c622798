package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

// counting prints the numbers from 1 on as fast as it can, until there is a file named stop.
const counting = `n=0; until [ -e stop ]; do seq $((n+1)) $((n+2000)); n=$((n+2000)); done; echo "up to $n"`

// printout is a process's output, whose size can be watched.
type printout struct {
	text bytes.Buffer
	size atomic.Int64
}

func (p *printout) Write(data []byte) (int, error) {
	p.size.Add(int64(len(data)))
	return p.text.Write(data)
}

// reconnect cuts the control connection again and again, under processes that are busy both ways.
func (s *suite) reconnect(t *testing.T) {
	const cuts = 8
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	g := s.boot(t, vm.Config{VCPUs: 1, Memory: 64 * mib, Disk: 64 * mib, ScratchDir: t.TempDir()})
	shell := func(script string) []string { return []string{"sh", "-ec", script} }

	// The task's checkpoint is open all along, and is answered on the last connection.
	var task, terminal, background, echoed printout
	asked, answer := make(chan struct{}), make(chan struct{})
	taskProcess, err := g.Run(ctx, vm.Command{
		Args: shell("rekindle checkpoint state & " + counting + "; wait $!"), Stdout: &task, OOMGroup: true,
		Hooks: vm.Hooks{Checkpoint: func(context.Context, []byte) error {
			close(asked) // which panics if it is asked twice
			<-answer
			return nil
		}},
	})
	must(t, err)
	followed := make(chan error, 2)
	for out, cmd := range map[*printout]vm.Command{
		&terminal:   {Args: shell(counting), Terminal: &proto.TerminalSize{Rows: 24, Cols: 80}},
		&background: {Args: shell(counting), Linger: true},
	} {
		p, err := g.Spawn(ctx, "", cmd)
		must(t, err)
		go func() { followed <- follow(ctx, p, out) }()
	}
	cat, err := g.Run(ctx, vm.Command{Args: []string{"cat"}, OpenStdin: true, Stdout: &echoed})
	must(t, err)
	<-asked

	var input bytes.Buffer
	for cut := range cuts {
		for _, out := range []*printout{&task, &terminal, &background} {
			before := out.size.Load()
			eventually(t, "each process has printed more", func() bool { return out.size.Load() > before })
		}
		piece := bytes.Repeat(fmt.Append(nil, cut), 100_000)
		input.Write(piece)
		must(t, cat.Write(ctx, piece))
		must(t, g.Reconnect(ctx))
	}
	close(answer)
	must(t, errors.Join(cat.CloseInput(ctx), g.PutFile(ctx, proto.Workspace+"/stop", nil, strings.NewReader(""))))

	for _, p := range []*vm.Process{taskProcess, cat, g.Background()[0].Process, g.Background()[1].Process} {
		if exit, err := p.Wait(ctx); err != nil || exit.Code != 0 {
			t.Fatalf("%q ended as %+v, %v", p.Args, exit, err)
		}
	}
	must(t, errors.Join(<-followed, <-followed))
	expectCounting(t, "the task", task.text.String(), "\n")
	expectCounting(t, "the terminal", terminal.text.String(), "\r\n")
	expectCounting(t, "the background process", background.text.String(), "\n")
	if !bytes.Equal(echoed.text.Bytes(), input.Bytes()) {
		t.Errorf("%d bytes of input came back as %d, or as other ones", input.Len(), echoed.text.Len())
	}
	terminateAcrossACut(ctx, t, g.VM)
}

// terminateAcrossACut checks that the repeat of an interrupted Terminate sends no second signal.
func terminateAcrossACut(ctx context.Context, t *testing.T, guest *vm.VM) {
	var out printout
	const script = `trap "echo term" TERM; echo; until [ -e /tmp/end ]; do sleep 0.1; done`
	p, err := guest.Run(ctx, vm.Command{Args: []string{"sh", "-c", script}, Stdout: &out})
	must(t, err)
	eventually(t, "the trap is set", func() bool { return out.size.Load() > 0 })
	terminated := make(chan error, 1)
	go func() { terminated <- guest.Terminate(ctx) }()
	eventually(t, "the signal has come", func() bool { return out.size.Load() > 1 })
	must(t, guest.Reconnect(ctx))
	for _, name := range []string{"/tmp/wait", "/tmp/end"} { // the first gives the call time to be repeated
		must(t, guest.PutFile(ctx, name, nil, strings.NewReader("")))
	}
	must(t, <-terminated)
	if _, err := p.Wait(ctx); err != nil || out.text.String() != "\nterm\n" {
		t.Errorf("it printed %q, with %v", out.text.String(), err)
	}
}

func follow(ctx context.Context, p *vm.Background, out io.Writer) error {
	r := p.Output.Open(0)
	defer r.Leave()
	for buf := make([]byte, proto.MaxData); ; {
		piece, err := r.Next(ctx, buf)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		_, _ = out.Write(piece.Data) // a printout takes any write
	}
}

func expectCounting(t *testing.T, who, output, newline string) {
	t.Helper()
	lines := strings.Split(strings.TrimSuffix(output, newline), newline)
	for i, line := range lines {
		want := strconv.Itoa(i + 1)
		if i == len(lines)-1 {
			want = "up to " + strconv.Itoa(i)
		}
		if line != want {
			t.Fatalf("line %d of %s is %q, want %q", i+1, who, line, want)
		}
	}
	t.Logf("%s printed %d bytes", who, len(output))
}
