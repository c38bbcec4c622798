package e2bsuite

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
)

// TestInterpreter runs jobs/e2b/images/tests, and then the JavaScript SDKs, against both images.
func TestInterpreter(t *testing.T) {
	if !withInterpreter {
		t.Skip("it builds the images: run `make test-e2b-interpreter`")
	}
	raiseLoopback(t)
	dev := rig.Dev(t, t.TempDir())
	for _, name := range []string{"base", "code-interpreter-v1"} {
		dev.CLI(t, "image", "set", name, "oci:"+built(t, name)).OK(t)
	}
	run := func(name string, cmd *exec.Cmd) {
		t.Run(name, func(t *testing.T) {
			cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, sdkEnv(dev, "e2b_0")...), os.Stdout, os.Stderr
			check(t, cmd.Run())
		})
	}
	python := pytest(t, "interpreter-venv")
	python.Dir = filepath.Join("..", "..", "jobs", "e2b", "images")
	run("Python", python)
	run("JavaScript", exec.CommandContext(t.Context(), "node", "--test", built(t, "javascript/sdk.test.mjs")))
}

// sdkEnv is all that a user changes.
func sdkEnv(dev *rig.Daemon, key string) []string {
	return []string{"E2B_API_URL=" + dev.URL, "E2B_SANDBOX_URL=" + dev.URL, "E2B_API_KEY=" + key}
}
