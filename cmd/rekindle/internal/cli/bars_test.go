package cli

import (
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestWatchDrawsBarsOnATerminal(t *testing.T) {
	t.Parallel()
	server := apitest.Start(t)
	for _, id := range []string{"good", "greedy"} {
		_, _, err := server.Service.Submit(t.Context(), schemas.Task{ID: id, Image: "alpine"}, "")
		check(t, err)
	}
	screen, terminal, err := pty.Open()
	check(t, err)
	defer discard(screen)
	check(t, pty.Setsize(screen, &pty.Winsize{Rows: 24, Cols: 120}))
	drawn := make(chan string)
	go func() {
		data, _ := io.ReadAll(screen) // a closed terminal reads as an error
		drawn <- string(data)
	}()

	root := newRoot()
	root.SetArgs([]string{"watch", "--url", server.URL, "good", "greedy"})
	root.SetOut(terminal)
	done := make(chan error)
	go func() { done <- root.ExecuteContext(t.Context()) }()

	good, greedy := server.Claim(t, "good"), server.Claim(t, "greedy")
	good.Progress(99, 3, "\x1b]0;title\a")
	good.Succeed("")
	greedy.Progress(15, 30, "half")
	greedy.End(schemas.OutcomeOOM, 137, "out of memory")
	server.Claim(t, "greedy").End(schemas.OutcomeExit, 1, "gave up\x1b]0;title\a")
	check(t, <-done)
	check(t, terminal.Close())

	got := <-drawn
	for _, want := range []string{
		`good +succeeded \[={24}\] +99/3`, `greedy +failed +\[={12}-{12}\] +15/30 +gave up\\x1b`, `greedy: .*out of memory; resuming with 1 GiB`,
	} {
		if !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("no %s in %q", want, got)
		}
	}
	if strings.Contains(got, "\x1b]") {
		t.Errorf("a guest's escape sequence reached the terminal: %q", got)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
