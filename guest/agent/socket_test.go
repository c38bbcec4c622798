package agent

import (
	"errors"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/rekindle-vm/rekindle/guest/helper"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/guest/request"
)

// serveSocket serves a command that takes progress, and has ended for the rest.
func serveSocket(t *testing.T) (string, *reporter) {
	path := filepath.Join(t.TempDir(), "s")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	report := newReporter(nil)
	report.close()
	go socket{foreground: func() *reporter { return report }, documents: make(chan struct{}, 1), requests: request.NewTable(), callers: new(list[*caller])}.accept(listener)
	return path, report
}

func TestSocketWithCurl(t *testing.T) {
	socket, report := serveSocket(t)
	big := strings.Repeat("x", 3*proto.MaxDocument)
	for _, c := range []struct{ args, body, want string }{
		{"-X PUT --data-binary @- http://x/progress", `{"done": 1, "total": 2}`, "204"},
		{"-T - http://x/progress", `{"done": 3, "total": 30, "message": "chunked"}`, "204"},
		{"-T - http://x/progress", `{"done": 0.5}`, "whole numbers from 0\n400"},
		{"-T - http://x/result", "done", "400"},
		{"-T - http://x/result", "{}", "not running\n503"},
		{"-T - http://x/checkpoint", big, "512 KiB: keep larger data in files\n413"},
		{"-X PUT --data-binary @- http://x/checkpoint", big, "413"},
		{"http://x/checkpoint", "", "405"},
		{"http://x/sleep", "", "use POST\n405"},
		{"-X POST -T - http://x/spawn?key=a", big, "413"},
		{"-X POST http://x/receive?name=%zz", "", "400"},
		{"http://x/other", "", "404"},
	} {
		curl := exec.Command("curl", append([]string{"-sS", "-w", "%{http_code}", "--noproxy", "*", "--unix-socket", socket}, strings.Fields(c.args)...)...)
		curl.Stdin = strings.NewReader(c.body)
		if out, err := curl.CombinedOutput(); err != nil || !strings.HasSuffix(string(out), c.want) {
			t.Errorf("curl %s: %q, %v; want %q", c.args, out, err, c.want)
		}
	}
	if got := report.newest.Load(); got == nil || *got != (proto.Progress{Done: 3, Total: 30, Message: "chunked"}) {
		t.Errorf("the newest progress is %+v", got)
	}
}

func TestHelperExplainsMistakes(t *testing.T) {
	socket, _ := serveSocket(t)
	for _, c := range []struct {
		args string
		code int
		want string
	}{
		{"", 2, "Usage:"},
		{"checkpoint --help", 0, "Usage:"},
		{"run alpine", 2, `unknown command "run"`},
		{"checkpoint page 7", 2, "put it in quotes"},
		{"result", 2, "needs JSON"},
		{"progress 1", 2, "needs DONE and TOTAL"},
		{"progress 1 ten", 2, `"ten" is not`},
		{"spawn key", 2, "needs KEY and FILE"},
		{"spawn key /missing", 1, "no such file"},
		{"wait", 2, "needs the ID"},
		{"fetch id path", 2, "needs ID, PATH and DEST"},
		{"receive go --timeout", 2, "needs one NAME"},
		{"receive --timeout=soon go", 1, `"soon" is not a duration`},
		{"sleep -1", 1, "not a duration"},
		{"sleep NaNd", 1, "not a duration"},
		{"sleep 4000d", 1, "not a duration"},
		{"sleep 1d12h", 1, "this is a sandbox"},
		{"sleep 0.5", 1, "this is a sandbox"},
		{"spawn a&b -", 1, "this is a sandbox"},
		{"result done", 1, "double quotes"},
		{"checkpoint", 1, errNoCommand.Error()},
	} {
		var out strings.Builder
		code := helper.Main(socket, strings.Fields(c.args), strings.NewReader(""), &out, &out)
		if code != c.code || !strings.Contains(out.String(), c.want) {
			t.Errorf("rekindle %s: exit %d and %q, want %d and %q", c.args, code, out.String(), c.code, c.want)
		}
	}
}

func TestARequestToACommandThatFailsToStartIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		report, answer := newReporter(nil), make(chan error)
		go func() { answer <- report.ask(proto.KindCheckpoint, nil) }()
		synctest.Wait()
		report.close()
		if err := <-answer; !errors.Is(err, errNoCommand) {
			t.Errorf("got %v", err)
		}
	})
}
