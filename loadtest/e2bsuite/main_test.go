package e2bsuite

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
)

// enclosedVariable tells the test program that it has namespaces of its own.
const enclosedVariable = "REKINDLE_TEST_E2B_ENCLOSED"

// The make targets set these.
var (
	sdkDir          = os.Getenv("REKINDLE_TEST_E2B_SDK")
	withAsync       = os.Getenv("REKINDLE_TEST_E2B_ASYNC") == "1"
	withInterpreter = os.Getenv("REKINDLE_TEST_E2B_INTERPRETER") == "1"
)

// TestMain starts the program again in new network and mount namespaces if an SDK
// is to run. The SDKs default to E2B's service, and their tests name public hosts.
func TestMain(m *testing.M) {
	if os.Getenv(enclosedVariable) == "1" || sdkDir == "" && !withInterpreter {
		os.Exit(m.Run())
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), enclosedVariable+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if attr := cmd.SysProcAttr; os.Geteuid() != 0 {
		attr.Cloneflags = syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := cmd.Run(); cmd.ProcessState == nil {
		fmt.Fprintln(os.Stderr, "make namespaces, which needs root or user namespaces:", err)
	}
	os.Exit(cmd.ProcessState.ExitCode())
}

// built is a path in build/e2b.
func built(t *testing.T, name string) string {
	t.Helper()
	return filepath.Join(filepath.Dir(rig.Program(t)), "..", "e2b", name)
}

// pytest gets none of this process's environment but PYTEST_ADDOPTS: no proxy, and no real API key.
func pytest(t *testing.T, venv string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(built(t, venv+"/bin/python"), append([]string{"-B", "-m", "pytest", "-v", "--basetemp", t.TempDir()}, args...)...)
	cmd.Env = []string{"PYTEST_ADDOPTS=" + os.Getenv("PYTEST_ADDOPTS")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tempFile returns the path of a new private file.
func tempFile(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, content, 0o600))
	return path
}
