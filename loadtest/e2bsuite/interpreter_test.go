package e2bsuite

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
)

// TestInterpreter runs jobs/e2b/images/tests against the image in a sandbox of the smallest size that it is meant for.
func TestInterpreter(t *testing.T) {
	if !withInterpreter {
		t.Skip("run `make test-e2b-interpreter`")
	}
	raiseLoopback(t)
	dev := rig.Dev(t, t.TempDir())
	dev.CLI(t, "sandbox", "create", "--id", "interpreter", "--memory", "512MiB", "--start", "oci:"+built(t, "code-interpreter-v1")).OK(t)

	// The tests outlast the timeout of dev.Command.
	forward := exec.CommandContext(t.Context(), rig.Program(t), "sandbox", "forward", "--url", dev.URL, "interpreter", "49999")
	check(t, forward.Start())
	t.Cleanup(func() { _ = forward.Wait() }) // the test's end kills it
	const address = "127.0.0.1:49999"
	rig.Eventually(t, "the port is forwarded", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})

	cmd := pytest(t, "interpreter-venv")
	cmd.Dir, cmd.Stdout, cmd.Stderr = filepath.Join("..", "..", "jobs", "e2b", "images"), os.Stdout, os.Stderr
	cmd.Env = append(cmd.Env, "TEST_INTERPRETER_URL=http://"+address)
	if err := cmd.Run(); err != nil {
		t.Errorf("pytest: %v", err)
	}
}
