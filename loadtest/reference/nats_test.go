package reference

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

func (p product) testNATSCommand(t *testing.T) {
	if _, err := exec.LookPath("nats"); err != nil {
		t.Skip("the nats command is not on PATH: run `make nats-examples`")
	}
	dir, blocks := t.TempDir(), p.examples("NATS", "sh")
	rig.Contains(t, p.run(t, dir, "sh", "-ec", strings.Join(blocks, "")), `"stream":"REKINDLE_SUBMIT"`, `"type":"succeeded"`, "\nhello\n")

	function, _, _ := strings.Cut(blocks[1], "\nrun greet")
	p.testFollowing(t, "shell", func(id, task string) *exec.Cmd {
		return p.command(t, dir, "sh", "-c", function+`run "$@"`, "sh", id, task)
	})
}

func (p product) testNATSProgram(t *testing.T) {
	dir := t.TempDir()
	source, program := filepath.Join(dir, "main.go"), filepath.Join(dir, "program")
	check(os.WriteFile(source, []byte(p.examples("NATS", "go")[0]), 0o600))
	p.run(t, root, "go", "build", "-o", program, source)
	for _, want := range []string{"queued \nstarted \nsucceeded 42\n", "queued \nsucceeded 42\n"} {
		if out := p.run(t, dir, program); out != want {
			t.Errorf("the program printed %q, want %q", out, want)
		}
	}
	p.testFollowing(t, "program", func(id, task string) *exec.Cmd { return p.command(t, dir, program, "-id", id, "-task", task) })
}

// testFollowing has an example follow submissions of one id, each among what the others left.
func (p product) testFollowing(t *testing.T, id string, example func(id, task string) *exec.Cmd) {
	conn := must(nats.Connect(p.NATSURL))
	defer conn.Close()
	// A stranger is refused, with this id and without, whenever the task is queued.
	must(conn.Subscribe(schemas.ProgressSubject(id), func(msg *nats.Msg) {
		if strings.Contains(string(msg.Data), `"type":"queued"`) {
			check(conn.Publish(schemas.SubmitSubject, []byte("stranger: 1")))
			check(conn.Publish(schemas.SubmitSubject, []byte("stranger: 1\nid: "+id)))
		}
	}))
	check(conn.Flush())
	follow := func(what, task string, code int, last string) {
		t.Helper()
		got := rig.Capture(t, example(id, task))
		lines := strings.Split(strings.TrimSpace(got.Stdout), "\n")
		if got.Code != code || !strings.Contains(lines[len(lines)-1], last) || strings.Contains(got.Stdout, "stranger") {
			t.Fatalf("%s: got %+v, want exit %d after %q", what, got, code, last)
		}
	}
	task := func(image, command string) string {
		return fmt.Sprintf("{id: %s, image: %q, command: %q}", id, image, command)
	}

	follow("an unparsable task", "{{", 1, "not valid")
	follow("a malformed task", "id: "+id+"\nmemroy: 1GiB", 1, "did you mean")
	follow("a failing pull", task("oci:/no/such/image", "true"), 1, "/no/such/image")
	p.CLI(t, "rm", id).OK(t)

	picky := task(p.image, `[ $REKINDLE_ATTEMPT = 2 ] && rekindle result 31337`)
	follow("a new task under a used id", picky, 1, "failed")
	follow("the same task again", picky, 1, "failed")
	must(p.Client(t).Retry(rig.Context(t), id, schemas.Overrides{}))
	follow("a task that was retried", picky, 0, "31337")
	follow("a conflicting task", task(p.image, "true"), 1, "rejected")
}
