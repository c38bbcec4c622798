package secrets

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/loadtest/fleet"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/schemas"
)

var large = os.Getenv("REKINDLE_TEST_LARGE") != ""

// world is a mock API, and a `rekindle dev` that trusts it.
type world struct {
	*rig.Daemon
	mock *http.ServeMux
	api  rig.HTTPS
	// host and url are the API's, as a guest sees it.
	host, url string
	dir       string
	// env is added to every daemon's.
	env []string
}

// newWorld starts only the mock.
func newWorld(t *testing.T, address string) *world {
	w := &world{mock: newMock(), dir: t.TempDir()}
	w.api = rig.ServeHTTPS(t, address, w.mock)
	w.host = fmt.Sprintf("%s:%d", network.HostName, w.api.Port)
	w.url = "https://" + w.host
	w.env = []string{"SSL_CERT_FILE=" + w.api.AuthorityFile}
	return w
}

const anyPort = "127.0.0.1:0"

func (w *world) start(t *testing.T, args ...string) *rig.Daemon {
	cmd := exec.Command(rig.Program(t), args...)
	cmd.Env = append(os.Environ(), w.env...)
	return rig.Start(t, cmd)
}

func (w *world) startDev(t *testing.T, flags ...string) {
	w.Daemon = w.start(t, slices.Concat([]string{"dev", "--listen", anyPort, "--nats-listen", anyPort, "--allow-net", "127.0.0.1/32"},
		rig.QuickRunnerFlags(t, w.dir), flags)...)
}

func (w *world) redisSocket() string { return filepath.Join(w.dir, "redis", "redis.sock") }

// join starts a server or a runner on the world's stores.
func (w *world) join(t *testing.T, args ...string) *rig.Daemon {
	return w.start(t, append(args, "--nats-url", w.NATSURL, "--redis-url", "unix://"+w.redisSocket())...)
}

// startRunner adds one that serves the queue "apart".
func (w *world) startRunner(t *testing.T, name, keyFile string, flags []string) *rig.Daemon {
	return w.join(t, append([]string{
		"runner", "--name", name, "--queue", "apart", "--key-file", keyFile, "--allow-net", "127.0.0.1/32", "--local-images", os.TempDir(),
	}, flags...)...)
}

func (w *world) setSecret(t *testing.T, name, value string, flags ...string) string {
	t.Helper()
	cmd := w.Command(t, append([]string{"secret", "set", name}, flags...)...)
	cmd.Stdin = strings.NewReader(value + "\n")
	return rig.Capture(t, cmd).OK(t)
}

// vmFlags give a task or a sandbox the secret API_KEY, and the API's address as $API.
func (w *world) vmFlags(more ...string) []string {
	return append([]string{"--secret", "API_KEY", "--network", network.HostName, "--env", "API=" + w.url, "--memory", "64MiB"}, more...)
}

// run runs a script as a task.
func (w *world) run(t *testing.T, image, script string, flags ...string) rig.Result {
	t.Helper()
	return w.CLI(t, slices.Concat([]string{"run"}, w.vmFlags(flags...), []string{image, "sh", "-ec", script})...)
}

// sh runs a script in a sandbox, and returns what it prints.
func (w *world) sh(t *testing.T, sandbox, script string) string {
	t.Helper()
	return w.CLI(t, "sandbox", "exec", sandbox, "sh", "-ec", script).OK(t)
}

// warnings are those of a task that has ended.
func (w *world) warnings(t *testing.T, id string) (all string) {
	for event, err := range w.Client(t).Events(rig.Context(t), id) {
		if check(t, err); event.Type == schemas.EventWarning {
			all += event.Message + "\n"
		}
	}
	return all
}

// fetchLayer holds the Go program.
func fetchLayer(t *testing.T) []byte {
	dir := t.TempDir()
	check(t, fleet.Build(t.Context(), dir, "./internal/fetch"))
	program, err := os.ReadFile(filepath.Join(dir, "fetch"))
	check(t, err)
	return imagetest.Tar(t, imagetest.Executable("bin/fetch", string(program)))
}

// smallImage has busybox and the Go program, and no bundle of authorities.
func smallImage(t *testing.T) v1.Image {
	return imagetest.Build(t, v1.Config{}, vmtest.BusyboxTar(t), fetchLayer(t))
}

func writeFile(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func newKeyFile(t *testing.T) string { return writeFile(t, "key", rand.Text()+rand.Text()) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}
