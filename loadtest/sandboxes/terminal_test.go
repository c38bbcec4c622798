package sandboxes

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
)

// screen is the user's side of a terminal in which the program runs.
type screen struct {
	t      *testing.T
	cmd    *exec.Cmd
	pty    *os.File
	unread string
}

func onScreen(t *testing.T, cmd *exec.Cmd) *screen {
	f, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 30, Cols: 100})
	check(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return &screen{t: t, cmd: cmd, pty: f}
}

// enter types keys, and returns the first match of the pattern in what is shown next.
func (s *screen) enter(keys, pattern string) []string {
	s.t.Helper()
	_, err := io.WriteString(s.pty, keys)
	check(s.t, err)
	for re, buf := regexp.MustCompile(pattern), make([]byte, 4096); ; {
		if match := re.FindStringSubmatch(s.unread); match != nil {
			_, s.unread, _ = strings.Cut(s.unread, match[0])
			return match
		}
		n, err := s.pty.Read(buf) // it fails once the command's context has killed it
		if s.unread += string(buf[:n]); err != nil {
			s.t.Fatalf("want %s on the screen, got %q: %v", pattern, s.unread, err)
		}
	}
}

// exits also checks that the terminal has left raw mode.
func (s *screen) exits(code int) {
	s.t.Helper()
	equal(s.t, exitCode(s.t, s.cmd), code)
	state, err := unix.IoctlGetTermios(int(s.pty.Fd()), unix.TCGETS)
	check(s.t, err)
	equal(s.t, state.Lflag&(unix.ECHO|unix.ISIG), unix.ECHO|unix.ISIG)
}

func exitCode(t *testing.T, cmd *exec.Cmd) int {
	t.Helper()
	if err := cmd.Wait(); !errors.As(err, new(*exec.ExitError)) {
		check(t, err)
	}
	return cmd.ProcessState.ExitCode()
}

func testTerminal(t *testing.T, w *world, b box) {
	const prompt = `/workspace # `
	s := onScreen(t, w.Command(t, "sandbox", "exec", "-it", "chat", "sh"))
	s.enter("", prompt)
	s.enter("stty size; X=kept\r", `30 100\r\n(?s:.*)`+prompt)

	check(t, pty.Setsize(s.pty, &pty.Winsize{Rows: 50, Cols: 132}))
	s.enter("until stty size | grep '^50'; do sleep 0.1; done\r", `50 132\r\n(?s:.*)`+prompt)

	s.enter("sleep 603\r", "")
	b.awaitSleeper("603", true)
	s.enter("\x03", `\^C(?s:.*)`+prompt)
	s.enter("echo status $?\r", `status 130(?s:.*)`+prompt)
	s.enter(hog+"; echo status $?\r", `status 137(?s:.*)`+prompt)

	process := s.enter("\x10\x11", `attach -i chat (\w+)`)[1]
	s.exits(0)
	s = onScreen(t, w.Command(t, "sandbox", "attach", "-i", "chat", process))
	s.enter("", "status 137")
	s.enter("\x15echo X is $X; exit 5\r", "X is kept") // Ctrl-U clears what Ctrl-P has recalled
	s.exits(5)
	check(t, b.RemoveProcess(rig.Context(t), process))
}

// Without a terminal, the first Ctrl-C reaches the command and its children, and the second kills them.
func testInterrupt(t *testing.T, w *world, b box) {
	cmd := w.Command(t, "sandbox", "exec", "chat", "sh", "-c", "trap 'echo caught' INT; sleep 604; sleep 605")
	var stdout strings.Builder
	cmd.Stdout, cmd.WaitDelay = &stdout, time.Minute
	check(t, cmd.Start())
	b.awaitSleeper("604", true)
	check(t, cmd.Process.Signal(os.Interrupt))
	b.awaitSleeper("605", true)
	check(t, cmd.Process.Signal(os.Interrupt))
	equal(t, exitCode(t, cmd), 130)
	equal(t, stdout.String(), "caught\n")
	b.awaitSleeper("605", false)
}
