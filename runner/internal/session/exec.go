package session

import (
	"cmp"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	defaultTimeout = 10 * time.Minute
	// maxKept is how much of each stream a buffered exec returns.
	maxKept = 1 << 20
)

func (s *Session) exec(w http.ResponseWriter, r *http.Request) error {
	e, err := readExec(w, r)
	if err != nil {
		return err
	}
	if e.OpenStdin || e.Terminal != nil {
		return refusef(http.StatusUnprocessableEntity, "open_stdin and terminal need a process to attach to: POST to .../processes")
	}
	var stdout, stderr ends
	cmd := commandOf(e)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	c, err := s.launch(r.Context(), cmd, cmp.Or(time.Duration(e.Timeout), defaultTimeout))
	if setup, ok := errors.AsType[*vm.SetupError](err); ok && setup.ExitCode != 0 { // as a shell would
		return writeJSON(w, http.StatusOK, schemas.ExecResult{Exit: schemas.Exit{ExitCode: setup.ExitCode}, Stderr: s.cfg.Mask.String(setup.Message) + "\n"})
	} else if err != nil {
		return err
	}
	if e.Stdin != "" {
		s.feed(c, e)
	}
	select {
	case <-r.Context().Done():
		c.kill()
		return r.Context().Err()
	case <-c.done:
	}
	if c.err != nil {
		return c.err
	}
	return writeJSON(w, http.StatusOK, schemas.ExecResult{
		Exit: c.exit, Stdout: stdout.String(), Stderr: stderr.String(), Truncated: stdout.truncated() || stderr.truncated(),
	})
}

// ends keeps the start and the end of a stream, which is where its news usually is.
type ends struct {
	head, tail []byte
	total      int
}

func (e *ends) Write(p []byte) (int, error) {
	const half = maxKept / 2
	e.total += len(p)
	room := min(half-len(e.head), len(p))
	e.head, e.tail = append(e.head, p[:room]...), append(e.tail, p[room:]...)
	if len(e.tail) > 2*half {
		e.tail = append(e.tail[:0], e.tail[len(e.tail)-half:]...)
	}
	return len(p), nil
}

func (e *ends) truncated() bool { return e.total > maxKept }

func (e *ends) String() string {
	tail := e.tail[max(len(e.tail)-maxKept/2, 0):]
	return strings.ToValidUTF8(string(e.head)+string(tail), "\uFFFD")
}
