package reference

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

const root = "../.."

// product is one `rekindle dev`, and the image that stands in for the manual's.
type product struct {
	*rig.Daemon
	image string
}

func TestReference(t *testing.T) {
	p := product{rig.Dev(t, t.TempDir()), "oci:" + imagetest.Layout(t, rig.Busybox(t))}
	t.Run("nats command", p.testNATSCommand) // first, while it is alone on the subject of rejections
	t.Run("nats program", p.testNATSProgram)
	t.Run("curl", p.testCurl)
	t.Run("replies", p.testReplies)
	t.Run("events", p.testEvents)
}

// examples returns a page's blocks in one language, aimed at this product.
func (p product) examples(page, language string) (blocks []string) {
	text := strings.NewReplacer("localhost:8420", p.URL, "alpine", p.image).Replace(string(must(os.ReadFile(filepath.Join(root, "docs", page)))))
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(text, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func (p product) run(t *testing.T, dir string, command ...string) string {
	cmd := exec.CommandContext(rig.Context(t), command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "NATS_URL="+p.NATSURL, "CGO_ENABLED=0")
	return rig.Capture(t, cmd).OK(t)
}

func (p product) testCurl(t *testing.T) {
	dir := t.TempDir()
	check(os.WriteFile(filepath.Join(dir, "sites.csv"), []byte("a,b\n"), 0o600))
	out := p.run(t, dir, "sh", "-ec", strings.Join(p.examples("http.md", "sh"), ""))
	rig.Contains(t, out, `{"id":"hello"`, "\ndone\nhello\n", `"size":4}`)
}

func (p product) testNATSCommand(t *testing.T) {
	if _, err := exec.LookPath("nats"); err != nil {
		t.Skip("the nats command is not on PATH: run `make nats-examples`")
	}
	out := p.run(t, t.TempDir(), "sh", "-ec", strings.Join(p.examples("nats.md", "sh"), ""))
	rig.Contains(t, out, `"stream":"REKINDLE_SUBMIT"`, `"type":"progress","done":1,"total":1`, `"type":"succeeded"`, "\nhello\n", `did you mean \"memory\"`)
}

func (p product) testNATSProgram(t *testing.T) {
	dir := t.TempDir()
	source, program := filepath.Join(dir, "main.go"), filepath.Join(dir, "program")
	check(os.WriteFile(source, []byte(p.examples("nats.md", "go")[0]), 0o600))
	p.run(t, root, "go", "build", "-o", program, source)
	for range 2 {
		if out := p.run(t, dir, program); out != "queued \nstarted \nsucceeded 42\n" {
			t.Errorf("the program printed %q", out)
		}
	}
}

// must fails the test, by panic, on an error that the test does not provoke.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
