package clients

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// TestPython passes $PYTEST_ADDOPTS on, so "-k mcp" there runs a part.
func TestPython(t *testing.T) {
	pytest := pytestCommand(t)
	busybox := rig.Busybox(t)
	python := imagetest.Build(t, v1.Config{}, imagetest.Debian(t, imagetest.Standard...))
	busyboxLayout, pythonLayout := imagetest.Layout(t, busybox), imagetest.Layout(t, python)

	secrets := t.TempDir()
	if err := os.WriteFile(filepath.Join(secrets, "API_KEY"), []byte("a-key-for-tests"), 0o600); err != nil {
		t.Fatal(err)
	}

	// The archive lies outside --local-images, so a client has to upload it.
	dir := t.TempDir()
	dev := rig.QuickDev(t, dir, "--allow-net", "127.0.0.0/8", "--secrets-dir", secrets, "--local-images", busyboxLayout, "--local-images", pythonLayout)
	pytest.Env = append(os.Environ(),
		"REKINDLE_URL="+dev.URL,
		"REKINDLE_TOKEN=",
		"TEST_PLAYED_URL="+playRunner(t),
		"TEST_PROGRAM="+rig.Program(t),
		"TEST_NATS_URL="+dev.NATSURL,
		"TEST_REDIS_URL=unix://"+filepath.Join(dir, "redis", "redis.sock"),
		"TEST_BUSYBOX_LAYOUT="+busyboxLayout,
		"TEST_BUSYBOX_ARCHIVE="+imagetest.Archive(t, busybox),
		"TEST_PYTHON_LAYOUT="+pythonLayout,
	)
	t.Log(strings.TrimSpace(rig.Capture(t, pytest).OK(t)))
	dev.Stop(t)
}

// playRunner returns the URL of a server that has no VMs, and two more routes at which a test moves a task on.
func playRunner(t *testing.T) string {
	server, mux := apitest.Start(t), http.NewServeMux()
	mux.Handle("/", api.New(server.Service, api.Config{Log: server.Backend.Log}))
	mux.HandleFunc("POST /suspend/{id}", func(_ http.ResponseWriter, r *http.Request) {
		attempt := server.Claim(t, r.PathValue("id"))
		attempt.Write(schemas.Stdout, "before")
		attempt.Suspend(schemas.Wait{Tasks: []string{attempt.Spawn("child", "{}")}}, schemas.Wait{Signal: "go"})
	})
	mux.HandleFunc("POST /finish/{id}", func(_ http.ResponseWriter, r *http.Request) {
		attempt := server.Claim(t, r.PathValue("id"))
		attempt.Write(schemas.Stdout, "after")
		attempt.Succeed(attempt.Signals("go"))
	})
	return apitest.Serve(t, mux)
}

func pytestCommand(t *testing.T) *exec.Cmd {
	t.Helper()
	venv := filepath.Join(filepath.Dir(rig.Program(t)), "..", "python")
	if _, err := os.Stat(filepath.Join(venv, "package-installed")); err != nil {
		t.Fatalf("%v: run `make test-python`", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*rig.Timeout)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, filepath.Join(venv, "bin", "python"), "-B", "-m", "pytest", "--basetemp", t.TempDir())
	cmd.Dir = filepath.Join("..", "..", "jobs", "python")
	// Interrupted, pytest says where it hung and stops the servers that it started.
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = time.Minute
	return cmd
}
