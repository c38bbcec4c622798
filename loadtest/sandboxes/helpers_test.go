package sandboxes

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

var large = os.Getenv("REKINDLE_TEST_LARGE") != ""

const (
	aliceToken = "alice-0123456789abcdef"
	bobToken   = "bob-0123456789abcdef"
	// leakedToken is alice's too, until a test revokes it.
	leakedToken = "leaked-0123456789abcdef"
	keptTokens  = "owner alice " + aliceToken + "\nowner bob " + bobToken + "\n"
)

// world is a `rekindle dev` with tokens, as its owner alice sees it.
type world struct {
	*rig.Daemon
	dir, image string
	flags      []string // those that another runner needs too
	tokenFile  string
}

func newWorld(t *testing.T, flags ...string) *world {
	layout := imagetest.Layout(t, rig.Busybox(t))
	w := &world{dir: t.TempDir(), image: "oci:" + layout, tokenFile: filepath.Join(t.TempDir(), "tokens")}
	check(t, os.WriteFile(w.tokenFile, []byte(keptTokens+"owner alice "+leakedToken), 0o600))
	w.flags = append(flags, "--token-file", w.tokenFile, "--local-images", layout)
	w.Daemon = rig.Dev(t, w.dir, w.flags...)
	w.Token = aliceToken
	return w
}

// box is a sandbox, as one test uses it.
type box struct {
	*client.Sandbox
	t *testing.T
}

func open(t *testing.T, d *rig.Daemon, id string) box { return box{d.Client(t).Sandbox(id), t} }

func shell(script string) schemas.Exec { return schemas.Exec{Command: []string{"sh", "-c", script}} }

func (b box) exec(e schemas.Exec) schemas.ExecResult {
	b.t.Helper()
	result, err := b.Exec(rig.Context(b.t), e)
	check(b.t, err)
	return result
}

// sh returns what a script prints, and fails the test unless it succeeds.
func (b box) sh(script string) string {
	b.t.Helper()
	result := b.exec(shell(script))
	if result.ExitCode != 0 {
		b.t.Fatalf("%s: %+v", script, result)
	}
	return result.Stdout
}

func (b box) start(e schemas.Exec) string {
	b.t.Helper()
	process, err := b.Start(rig.Context(b.t), e)
	check(b.t, err)
	return process.ID
}

// awaitSleeper waits until a `sleep SECONDS` runs, or until none does.
func (b box) awaitSleeper(seconds string, runs bool) {
	b.t.Helper()
	rig.Eventually(b.t, "sleep "+seconds+" has started or ended", func() bool {
		return strings.Contains(b.sh("ps -o args"), "\nsleep "+seconds+"\n") == runs
	})
}

func (b box) await(state schemas.SandboxState) (status schemas.Sandbox) {
	b.t.Helper()
	rig.Eventually(b.t, b.ID()+" is "+string(state), func() bool {
		var err error
		status, err = b.Status(rig.Context(b.t))
		check(b.t, err)
		return status.State == state
	})
	return status
}

// answer is that of a plain HTTP request.
type answer struct {
	status int
	header http.Header
	body   string
}

// call makes a request such as "GET /v1/sandboxes". A failure has status 0.
func call(t *testing.T, d *rig.Daemon, token, route, body string) answer {
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(rig.Context(t), method, d.URL+path, strings.NewReader(body))
	if err != nil {
		return answer{body: err.Error()}
	}
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return answer{body: err.Error()}
	}
	text, err := io.ReadAll(resp.Body)
	if err := errors.Join(err, resp.Body.Close()); err != nil {
		return answer{body: err.Error()}
	}
	return answer{resp.StatusCode, resp.Header, string(text)}
}

func (a answer) want(t *testing.T, status int, parts ...string) answer {
	t.Helper()
	if a.status != status {
		t.Errorf("got %d %s, want %d", a.status, a.body, status)
	}
	rig.Contains(t, a.body, parts...)
	return a
}

// forward runs `rekindle sandbox forward` until the test ends, and returns the local address.
func forward(t *testing.T, d *rig.Daemon, id, port string) string {
	t.Helper()
	cmd := d.Command(t, "sandbox", "forward", id, "0:"+port)
	cmd.Stderr = t.Output()
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // its context has killed it
	line, err := bufio.NewReader(stdout).ReadString('\n')
	check(t, err)
	return strings.Fields(line)[0]
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func refused(t *testing.T, err, kind error, parts ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got error %v, want %v", err, kind)
	}
	rig.Contains(t, err.Error(), parts...)
}
