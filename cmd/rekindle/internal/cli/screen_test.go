package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"

	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/schemas"
)

var colours = regexp.MustCompile("\x1b\\[\\d+m")

// screen is what a command has written to its terminal.
type screen struct {
	t    *testing.T
	exit chan int

	mu   sync.Mutex
	text strings.Builder
}

func onTerminal(t *testing.T, args ...string) *screen {
	t.Setenv("TERM", "xterm")
	display, terminal, err := pty.Open()
	check(t, err)
	t.Cleanup(func() { discard(display) })
	check(t, pty.Setsize(display, &pty.Winsize{Rows: 24, Cols: 120}))
	s := &screen{t: t, exit: make(chan int, 1)}
	root := newRoot()
	root.SetArgs(args)
	root.SetOut(terminal)
	root.SetErr(terminal)
	code := make(chan int, 1)
	go func() {
		code <- ExitCode(root.ExecuteContext(t.Context()))
		discard(terminal)
	}()
	go func() {
		_, _ = display.WriteTo(s) // a closed terminal reads as an error
		s.exit <- <-code
	}()
	return s
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *screen) await(pattern string) {
	s.t.Helper()
	jobstest.Eventually(s.t, "the screen shows "+pattern, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return regexp.MustCompile(pattern).MatchString(s.text.String())
	})
}

// end waits for the command to exit with a code, and returns all that it wrote.
func (s *screen) end(code int) string {
	s.t.Helper()
	if got := <-s.exit; got != code {
		s.t.Fatalf("exit code %d, want %d: %q", got, code, s.text.String())
	}
	return s.text.String()
}

func TestRunShowsTransfersOnOneLine(t *testing.T) {
	t.Setenv("NO_COLOR", "1")
	server := apitest.Start(t)
	large := filepath.Join(t.TempDir(), "large")
	check(t, os.WriteFile(large, make([]byte, 2*schemas.MiB), 0o600))
	screen := onTerminal(t, "run", "--url", server.URL, "--id", "a", "--file", large, "alpine")
	screen.await(`uploading: [\d.]+ MiB`)
	attempt := server.Claim(t, "a")
	attempt.SetMessage("pulling alpine: 50%")
	screen.await(`\[={12}-{12}\]  50%  pulling alpine`)
	attempt.Write(schemas.Stdout, "one\ntw")
	screen.await("tw")
	attempt.Write(schemas.Stdout, "o\n")
	attempt.Succeed("")

	erased := regexp.MustCompile("[^\r\n]*" + regexp.QuoteMeta(eraseLine))
	if left := erased.ReplaceAllString(screen.end(0), ""); left != "one\r\ntwo\r\n" {
		t.Errorf("the screen is left with %q", left)
	}
}

func TestColourIsOnlyForTerminalsThatWantIt(t *testing.T) {
	server := apitest.Start(t)
	_, _, err := server.Service.Submit(t.Context(), schemas.Task{ID: "failed", Image: "alpine"}, "")
	check(t, err)
	server.Claim(t, "failed").End(schemas.OutcomeExit, 1, "日本語")
	still := regexp.MustCompile(`\d+s ago *| +`) // what changes between two listings

	var piped strings.Builder
	root := newRoot()
	root.SetArgs([]string{"ls", "--url", server.URL})
	root.SetOut(&piped)
	check(t, root.Execute())
	plain := still.ReplaceAllString(strings.ReplaceAll(piped.String(), "\n", "\r\n"), " ")

	t.Setenv("NO_COLOR", "")
	coloured := still.ReplaceAllString(onTerminal(t, "ls", "--url", server.URL).end(0), " ")
	if !strings.Contains(coloured, "\nfailed \x1b[31mfailed\x1b[0m") || colours.ReplaceAllString(coloured, "") != plain {
		t.Errorf("a terminal got %q, and a pipe %q", coloured, plain)
	}
	t.Setenv("NO_COLOR", "1")
	if got := still.ReplaceAllString(onTerminal(t, "ls", "--url", server.URL).end(0), " "); got != plain {
		t.Errorf("with NO_COLOR, a terminal got %q, want %q", got, plain)
	}
}
