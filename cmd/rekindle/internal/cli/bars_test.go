package cli

import (
	"regexp"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestWatchDrawsBarsOnATerminal(t *testing.T) {
	server := apitest.Start(t)
	for _, id := range []string{"good", "greedy"} {
		_, _, err := server.Service.Submit(t.Context(), schemas.Task{ID: id, Image: "alpine"}, "")
		check(t, err)
	}
	screen := onTerminal(t, "watch", "--url", server.URL, "good", "greedy")
	screen.await(`good .*no runner serves queue default`)

	good, greedy := server.Claim(t, "good"), server.Claim(t, "greedy")
	good.Progress(99, 3, "\x1b]0;title\a")
	good.Grow(2 * schemas.GiB)
	good.Succeed("")
	greedy.Progress(15, 30, "half")
	greedy.End(schemas.OutcomeOOM, 137, "out of memory")
	server.Claim(t, "greedy").End(schemas.OutcomeExit, 1, "gave up\x1b]0;title\a")

	got := colours.ReplaceAllString(screen.end(0), "")
	for _, want := range []string{
		`good +succeeded \[={24}\] +99/3 +2 GiB`, `greedy +failed +\[={12}-{12}\] +15/30 +1 GiB +gave up\\x1b`, `greedy: .*out of memory; starting over with 1 GiB`,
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
