package isolation

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

// enclosedVariable tells the test program that it has namespaces of its own.
const enclosedVariable = "REKINDLE_TEST_ENCLOSED"

var (
	enclosed = os.Getenv(enclosedVariable) == "1"
	large    = os.Getenv("REKINDLE_TEST_LARGE") == "1"
	// scale multiplies the floods and the queue.
	scale = map[bool]int{false: 1, true: 10}[large]
)

// TestMain runs the tests again in a network with no way out, where a guard that
// fails lets a guest reach nothing real.
func TestMain(m *testing.M) {
	run := enclose
	if enclosed {
		run = runEnclosed
	}
	code, err := run(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(code)
}

func enclose(m *testing.M) (code int, _ error) {
	if large { // while Debian's mirrors are in reach
		for _, packages := range [][]string{debianPackages, {"chromium"}, {"nodejs"}} {
			if _, err := imagetest.Bootstrap(packages...); err != nil {
				return 1, err
			}
		}
	}
	if inNamespaces("mount", "--make-rprivate", "/").Run() != nil {
		return m.Run(), nil // the tests that need namespaces are skipped by name
	}
	cmd := inNamespaces("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), enclosedVariable+"=1"), os.Stdout, os.Stderr
	err := cmd.Run()
	return cmd.ProcessState.ExitCode(), err
}

func inNamespaces(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if attr := cmd.SysProcAttr; os.Geteuid() != 0 {
		attr.Cloneflags = syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return cmd
}

func runEnclosed(m *testing.M) (code int, _ error) {
	if err := routeWorld(); err != nil {
		return 1, errors.Join(errors.New("cannot set up the tests' network"), err)
	}
	return m.Run(), nil
}
