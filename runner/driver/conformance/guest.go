package conformance

import (
	"bytes"
	"context"
	"io"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

// guest is a machine that runs shell scripts.
type guest struct {
	*vm.VM
	// startup is how long it took to start.
	startup time.Duration
}

func (s *suite) boot(t *testing.T, config vm.Config) guest {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	config.RootDisk = s.rootDisk
	began := time.Now()
	box, err := vm.Start(ctx, vmtest.Watch(t, s.driver), config)
	must(t, err)
	t.Cleanup(func() { must(t, box.Close()) })
	return guest{box, time.Since(began)}
}

// try runs a script to its end, or the machine's.
func (g guest) try(t *testing.T, script string) (output string, exit vm.Exit, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	var out bytes.Buffer
	p, err := g.Run(ctx, vm.Command{Args: []string{"sh", "-ec", script}, OOMGroup: true, Stdout: &out, Stderr: &out})
	if err != nil {
		return "", exit, err
	}
	if exit, err = p.Wait(ctx); err != nil {
		return "", exit, err
	}
	return out.String(), exit, nil
}

// background returns once a script runs. The script must go on until it is stopped.
func (g guest) background(t *testing.T, script string) (stop func()) {
	began, stdout := io.Pipe()
	p, err := g.Run(t.Context(), vm.Command{Args: []string{"sh", "-ec", "echo; " + script}, Stdout: stdout, Stderr: io.Discard})
	must(t, err)
	_, err = began.Read(make([]byte, 1))
	must(t, err)
	return func() {
		ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
		defer cancel()
		must(t, p.Signal(ctx, syscall.SIGKILL))
		exit, err := p.Wait(ctx)
		if must(t, err); exit.Code != 128+int(syscall.SIGKILL) {
			t.Errorf("%s ended by itself, as %+v", script, exit)
		}
	}
}

// output runs a script that must succeed.
func (g guest) output(t *testing.T, script string) string {
	t.Helper()
	out, exit, err := g.try(t, script)
	must(t, err)
	if exit.Code != 0 {
		t.Fatalf("%s: exit %d: %s", script, exit.Code, out)
	}
	return out
}

func (g guest) expect(t *testing.T, script, want string) {
	t.Helper()
	if got := strings.TrimSpace(g.output(t, script)); got != want {
		t.Errorf("%s printed %q, want %q", script, got, want)
	}
}

func (g guest) number(t *testing.T, script string) int64 {
	t.Helper()
	n, err := strconv.ParseInt(strings.TrimSpace(g.output(t, script)), 10, 64)
	must(t, err)
	return n
}
