package vm

import (
	"context"
	"strings"
)

// maxKept is how much of each stream Exec returns.
const maxKept = 1 << 20

// Result is how a command ended, and what it printed, as valid UTF-8.
type Result struct {
	Exit
	Stdout, Stderr string
	// Truncated says that the middle of a stream was left out.
	Truncated bool
}

// Exec runs a command to its end, and collects its output. If the context ends first, the command is killed.
func (v *VM) Exec(ctx context.Context, cmd Command) (Result, error) {
	var stdout, stderr headAndTail
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	p, err := v.Run(ctx, cmd)
	if err != nil {
		return Result{}, err
	}
	exit, err := p.Wait(ctx)
	if err != nil {
		p.Kill()
		return Result{}, err
	}
	return Result{Exit: exit, Stdout: stdout.String(), Stderr: stderr.String(), Truncated: stdout.truncated() || stderr.truncated()}, nil
}

// headAndTail keeps the start and the end of a stream, which are usually what matters.
type headAndTail struct {
	head, tail []byte
	total      int
}

func (e *headAndTail) Write(p []byte) (int, error) {
	const half = maxKept / 2
	e.total += len(p)
	room := min(half-len(e.head), len(p))
	e.head, e.tail = append(e.head, p[:room]...), append(e.tail, p[room:]...)
	if len(e.tail) > 2*half {
		e.tail = append(e.tail[:0], e.tail[len(e.tail)-half:]...)
	}
	return len(p), nil
}

func (e *headAndTail) truncated() bool { return e.total > maxKept }

func (e *headAndTail) String() string {
	tail := e.tail[max(len(e.tail)-maxKept/2, 0):]
	return strings.ToValidUTF8(string(e.head)+string(tail), "\uFFFD")
}
