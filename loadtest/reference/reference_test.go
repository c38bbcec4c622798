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
	p := product{rig.QuickDev(t, t.TempDir()), "oci:" + imagetest.Layout(t, rig.Busybox(t))}
	t.Run("nats command", p.testNATSCommand)
	t.Run("nats program", p.testNATSProgram)
	t.Run("curl", p.testCurl)
	t.Run("replies", p.testReplies)
	t.Run("snapshots", testSnapshots)
	t.Run("events", p.testEvents)
}

// examples returns the blocks in one language of a section of the clients' guide, aimed at this product.
func (p product) examples(section, language string) (blocks []string) {
	_, text, _ := strings.Cut(string(must(os.ReadFile(filepath.Join(root, "docs/clients.md")))), "\n## "+section+"\n")
	text, _, _ = strings.Cut(text, "\n## ")
	text = strings.NewReplacer("localhost:8420", p.URL, "alpine", p.image).Replace(text)
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(text, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func (p product) command(t *testing.T, dir string, command ...string) *exec.Cmd {
	cmd := exec.CommandContext(rig.Context(t), command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "NATS_URL="+p.NATSURL, "CGO_ENABLED=0")
	return cmd
}

func (p product) run(t *testing.T, dir string, command ...string) string {
	return rig.Capture(t, p.command(t, dir, command...)).OK(t)
}

func (p product) testCurl(t *testing.T) {
	dir := t.TempDir()
	check(os.WriteFile(filepath.Join(dir, "sites.csv"), []byte("a,b\n"), 0o600))
	out := p.run(t, dir, "sh", "-ec", strings.Join(p.examples("HTTP", "sh"), ""))
	rig.Contains(t, out, `{"id":"hello"`, "\ndone\nhello\n", `"size":4}`)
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
