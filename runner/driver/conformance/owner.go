package conformance

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// These make a test process the owner that killedOwner kills.
const (
	ownerDirVariable  = "REKINDLE_CONFORMANCE_DIR"
	ownerDiskVariable = "REKINDLE_CONFORMANCE_ROOT_DISK"
	ownerReady        = "two machines are up"
)

// actAsOwner holds a running and a paused machine, until it is killed or its input ends.
func actAsOwner(t *testing.T, open Open, dir string) {
	driver, err := open(dir)
	must(t, err)
	s := &suite{driver: cloner{Driver: driver}, rootDisk: os.Getenv(ownerDiskVariable)}
	must(t, s.start(t).Pause())
	s.start(t)
	fmt.Println(ownerReady)
	_, err = io.Copy(io.Discard, os.Stdin)
	must(t, err)
}

func (s *suite) killedOwner(t *testing.T) {
	owner := s.startOwner(t)
	monitors := monitorsOf(owner.Process.Pid)
	if len(monitors) != 2 {
		t.Fatalf("the owner of two machines has the children %v", monitors)
	}

	_, err := s.open(s.dir)
	must(t, err)
	if cells := s.files(t); len(cells) == 0 || slices.ContainsFunc(monitors, func(pid int) bool { return !alive(pid) }) {
		t.Fatal("opening the driver cleared away the machines of a living owner")
	}

	doomed := append(processTree(monitors[0]), processTree(monitors[1])...)
	must(t, owner.Process.Kill())
	eventually(t, "the monitors have died with their owner", func() bool { return !slices.ContainsFunc(doomed, alive) })
	eventually(t, "the owner is gone", func() bool { return !alive(owner.Process.Pid) })

	_, err = s.open(s.dir)
	must(t, err)
	if left := cgroupsOf(t, owner.Process.Pid); len(left) > 0 {
		t.Errorf("the next start left the cgroups %v", left)
	}
}

func (s *suite) startOwner(t *testing.T) *exec.Cmd {
	self, err := os.Executable()
	must(t, err)
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(s.test), "/", "$/^") + "$"
	owner := exec.Command(self, "-test.run="+pattern)
	owner.Env = append(os.Environ(), ownerDirVariable+"="+s.dir, ownerDiskVariable+"="+s.rootDisk)
	owner.Stderr = os.Stderr
	_, err = owner.StdinPipe()
	must(t, err)
	stdout, err := owner.StdoutPipe()
	must(t, err)
	must(t, owner.Start())
	t.Cleanup(func() { _, _ = owner.Process.Kill(), owner.Wait() }) // Both fail, for a process that was killed.

	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if lines.Text() == ownerReady {
			return owner
		}
		t.Log("owner:", lines.Text())
	}
	t.Fatal("the owner ended before its machines were up")
	return nil
}
