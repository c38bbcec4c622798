package vm_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/vm"
)

// recorder notes the calls of a command's hooks, and refuses the state "refuse".
type recorder struct {
	mu    sync.Mutex
	calls []string
}

func (r *recorder) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls = append(r.calls, fmt.Sprintf(format, args...))
}

func (r *recorder) hooks() vm.Hooks {
	return vm.Hooks{
		Checkpoint: func(_ context.Context, state []byte) error {
			if string(state) == "refuse" {
				return errors.New("the store is full")
			}
			r.note("checkpoint %.10q", state)
			return nil
		},
		Progress: func(done, total int64, message string) { r.note("progress %d/%d %q", done, total, message) },
		Result:   func(json []byte) error { r.note("result %s", json); return nil },
		ChildOOM: func() { r.note("child OOM") },
	}
}

func (r *recorder) want(t testing.TB, calls ...string) {
	t.Helper()
	if !slices.Equal(r.calls, calls) {
		t.Errorf("hooks were called as %q, want %q", r.calls, calls)
	}
}

func testHelper(t *testing.T, box *vm.VM) {
	for _, c := range []struct {
		script, stdout string
		calls          []string
	}{
		{
			`rekindle progress 1 2 'a "b"' c; rekindle checkpoint one; cat /run/rekindle/state; rekindle progress 2 2`, "one",
			[]string{`progress 1/2 "a \"b\" c"`, `checkpoint "one"`, `progress 2/2 ""`},
		},
		{
			`rekindle checkpoint refuse 2>&1; echo $?; cat /run/rekindle/state`,
			"rekindle checkpoint: the store is full\n1\none", nil,
		},
		{`rekindle checkpoint; wc -c </run/rekindle/state`, "0", []string{`checkpoint ""`}},
		{
			`yes | head -c 524288 | rekindle checkpoint -; wc -c </run/rekindle/state`, "524288",
			[]string{`checkpoint "y\ny\ny\ny\ny\n"`},
		},
		{
			`yes | head -c 524289 | rekindle checkpoint - 2>&1; echo $?`,
			"rekindle checkpoint: the state is over the limit of 512 KiB: keep larger data in files\n1", nil,
		},
		{`echo '{"n": 1e999}' | rekindle result -`, "", []string{`result {"n": 1e999}`}},
		{`rekindle result done 2>&1 | grep -o 'not JSON'`, "not JSON", nil},
		{
			`for i in 1 2 3 4 5 6; do rekindle checkpoint same & done; wait`, "",
			slices.Repeat([]string{`checkpoint "same"`}, 6),
		},
	} {
		var calls recorder
		cmd := script(c.script)
		cmd.Hooks = calls.hooks()
		prints(t, box, cmd, c.stdout)
		calls.want(t, c.calls...)
	}
	t.Run("progress passes a waiting checkpoint", func(t *testing.T) { testProgressDuringCheckpoint(t, box) })
}

func testProgressDuringCheckpoint(t *testing.T, box *vm.VM) {
	waiting, passed := make(chan struct{}), make(chan struct{})
	pass := sync.OnceFunc(func() { close(passed) })
	cmd := script(`rekindle checkpoint & while kill -0 $! 2>&-; do rekindle progress 1 1; done; echo over`)
	cmd.Hooks.Checkpoint = func(ctx context.Context, _ []byte) error {
		close(waiting)
		select {
		case <-passed:
		case <-ctx.Done():
		}
		return ctx.Err()
	}
	cmd.Hooks.Progress = func(int64, int64, string) {
		select {
		case <-waiting:
			pass()
		default:
		}
	}
	if got := run(t, box, cmd); !strings.Contains(got.stdout, "over") || got.stderr != "" {
		t.Errorf("got %+v", got)
	}
}
