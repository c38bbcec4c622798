package vmm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/internal/cgroup"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startScript runs a shell script in a monitor's place.
func startScript(t *testing.T, script string) *Process {
	t.Helper()
	runDir, err := NewRunDir(t.TempDir())
	must(t, err)
	p, err := runDir.Start(exec.Command("/bin/sh", "-c", script), driver.Spec{VCPUs: 1, Memory: 1}, "fatal")
	must(t, err)
	t.Cleanup(func() { must(t, p.Destroy()) })
	return p
}

func TestCauses(t *testing.T) {
	for script, want := range map[string]driver.Exit{
		"echo bye":                              {Cause: driver.Halted, Detail: "rebooted", Console: "bye\n"},
		"echo why >&2; exit 3":                  {Cause: driver.Crashed, Detail: "exit status 3", Console: "why\n"},
		"kill -9 $$":                            {Cause: driver.Crashed, Detail: "killed"},
		"echo a fatal flaw >&2; exec sleep 600": {Cause: driver.Crashed, Detail: "a fatal flaw", Console: "a fatal flaw\n"},
		"echo a guest says fatal":               {Cause: driver.Halted, Console: "a guest says fatal\n"},
	} {
		got := startScript(t, script).Wait()
		if got.Cause != want.Cause || !strings.Contains(got.Detail, want.Detail) || got.Console != want.Console {
			t.Errorf("%s ended as %+v, want %+v", script, got, want)
		}
	}
}

func TestMissingProgramLeavesNoRunDir(t *testing.T) {
	runDir, err := NewRunDir(t.TempDir())
	must(t, err)
	if _, err := runDir.Start(exec.Command(filepath.Join(runDir.Path, "absent")), driver.Spec{}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	if _, err := os.Stat(runDir.Path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the run folder is left: %v", err)
	}
}

func TestAFailedStepDestroysTheMonitor(t *testing.T) {
	p := startScript(t, "exec sleep 600")
	refused := errors.New("refused")
	if err := p.Step(t.Context(), func() error { return refused }); !errors.Is(err, refused) {
		t.Errorf("got %v", err)
	}
	if exit := p.Wait(); exit.Cause != driver.Destroyed {
		t.Errorf("the monitor ended as %+v", exit)
	}
}

// The process has no parent-death signal, like one that has changed its user.
func TestLifelineKillsAStoppedProcess(t *testing.T) {
	cmd := exec.Command("sleep", "600")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must(t, cmd.Start())
	line, err := newLifeline(cmd.Process.Pid)
	must(t, err)
	must(t, cmd.Process.Signal(syscall.SIGSTOP))
	must(t, line.cut())
	if err := cmd.Wait(); err == nil || err.Error() != "signal: killed" {
		t.Errorf("the process ended with %v", err)
	}
}

func TestSweepTakesOnlyAbandonedRunDirs(t *testing.T) {
	root := t.TempDir()
	living, err := NewRunDir(root)
	must(t, err)
	abandoned, err := NewRunDir(root)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(abandoned.Path, "disk"), nil, 0o600))
	must(t, abandoned.lock.Unlock())
	other := filepath.Join(root, "notes")
	must(t, os.Mkdir(other, 0o700))

	must(t, Sweep(root))
	left, err := filepath.Glob(filepath.Join(root, "*"))
	must(t, err)
	if want := []string{other, living.Path}; !slices.Equal(left, want) {
		t.Errorf("left %v, want %v", left, want)
	}
	must(t, living.Remove())
}

func TestSweepTakesCgroupsWhoseRunDirsAreGone(t *testing.T) {
	if _, err := cgroup.Parent(); err != nil {
		t.Skip(err)
	}
	ended := exec.Command("true")
	must(t, ended.Run())
	wantKept := map[string]bool{
		fmt.Sprintf(groupName, ended.Process.Pid, "vm-1"):    false,
		fmt.Sprintf(groupName, os.Getpid(), "vm-1"):          true,
		fmt.Sprintf(groupName, ended.Process.Pid, "service"): true,
	}
	for _, parent := range cgroup.Parents() {
		for name, want := range wantKept {
			dir := parent.Child(name).Dir
			must(t, os.Mkdir(dir, 0o755))
			must(t, Sweep(filepath.Join(t.TempDir(), "deleted")))
			if _, err := os.Stat(dir); (err == nil) != want {
				t.Errorf("%s is kept: %t, want %t", dir, err == nil, want)
			}
			must(t, cgroup.Remove(dir))
		}
	}
}

func TestDisksAreSparseAndNameless(t *testing.T) {
	runDir, err := NewRunDir(t.TempDir())
	must(t, err)
	defer func() { must(t, runDir.Remove()) }()
	for _, size := range []int64{driver.MinDisk, 10_000_001, 8 << 30, 1 << 40} {
		disk, err := runDir.NewFile()
		if err == nil {
			err = FormatDisk(t.Context(), disk, size)
		}
		must(t, err)
		info, err := disk.Stat()
		must(t, errors.Join(err, disk.Close()))
		if stat := info.Sys().(*syscall.Stat_t); stat.Size != size || stat.Nlink != 0 || stat.Blocks*512 > 4<<20 {
			t.Errorf("a disk of %d bytes has size %d, %d names and %d bytes on the host", size, stat.Size, stat.Nlink, stat.Blocks*512)
		}
	}
}

func TestConsoleIsBoundedAndPlain(t *testing.T) {
	var console tail
	for _, size := range []int{1, 100, consoleBytes, 5 * consoleBytes, 7, consoleBytes - 1} {
		_, err := console.Write([]byte(strings.Repeat("x", size)))
		must(t, err)
	}
	_, err := console.Write([]byte("\x1b[2Jé\xff\r\nend"))
	must(t, err)
	if got := console.String(); len(got) > consoleBytes || len(console.buf) > 2*consoleBytes || !strings.HasSuffix(got, "x[2Jé\nend") {
		t.Errorf("kept %d bytes, ending in %q", len(console.buf), got[len(got)-20:])
	}
}
