package clients

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

// testPython passes $PYTEST_ADDOPTS on, so "-k mcp" there runs a part.
func testPython(t *testing.T, env []string) {
	pytest := pytestCommand(t)
	pytest.Env = slices.Concat(env, []string{"TEST_PLAYED_URL=" + playRunner(t)})
	t.Log(strings.TrimSpace(rig.Capture(t, pytest).OK(t)))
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
