package firecracker_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/firecracker"
	"github.com/rekindle-vm/rekindle/runner/internal/cgroup"
)

// TestMain also makes the test binary play the monitor, or a runner.
func TestMain(m *testing.M) {
	switch args := os.Args[1:]; {
	case len(args) >= 4 && args[0] == "fake-monitor":
		runFakeMonitor(args[1], fault{args[2], args[3]}, args[4:])
	case len(args) == 2 && args[0] == "runner":
		r := &rig{dir: args[1]}
		must(must(firecracker.New(r.config())).Start(context.Background(), r.spec()))
		fmt.Println("started")
		must(io.ReadAll(os.Stdin))
	default:
		goleak.VerifyTestMain(m)
	}
}

// rig is a driver whose programs are fakes. All else is real: the namespaces,
// the mounts, the tap and the cgroup.
type rig struct {
	dir    string
	driver *firecracker.Driver
}

func newRig(t *testing.T, f fault) *rig {
	t.Helper()
	needRoot(t)
	r := &rig{dir: t.TempDir()}
	jailer := fmt.Sprintf("#!/bin/sh\nexec %q fake-monitor %q %q %q \"$@\"\n", must(os.Executable()), r.path("journal"), f.step, f.way)
	for name, content := range map[string]string{"jailer": jailer, "firecracker": versionScript("1.16.1"), "kernel": "k", "initrd": "i", "image": "r", "journal": ""} {
		writeFile(t, r.path(name), content)
	}
	t.Setenv("PATH", r.dir+":"+os.Getenv("PATH"))
	var err error
	if r.driver, err = firecracker.New(r.config()); err != nil {
		t.Fatal(err)
	}
	r.checkForLeaks(t)
	return r
}

func versionScript(release string) string { return "#!/bin/sh\necho Firecracker v" + release + "\n" }

func needRoot(t *testing.T) {
	t.Helper()
	probe := exec.Command("sh", "-c", ": <>/dev/net/tun")
	probe.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET}
	if err := probe.Run(); err != nil {
		t.Skipf("building a jail needs root, namespaces and /dev/net/tun: %v", err)
	}
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	err := os.WriteFile(path, []byte(content), 0o755)
	if err == nil {
		err = os.Chmod(path, 0o755)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) config() firecracker.Config {
	return firecracker.Config{
		Guest: driver.Guest{Kernel: r.path("kernel"), Initramfs: r.path("initrd")},
		// Far longer than a socket's address may be.
		Dir: r.path(strings.Repeat("long name, ", 20)),
	}
}

func (r *rig) spec() driver.Spec {
	return driver.Spec{RootDisk: r.path("image"), Disk: 16 << 20, VCPUs: 2, Memory: 128 << 20}
}

func start(t *testing.T, drv driver.Driver, spec driver.Spec) driver.Machine {
	t.Helper()
	m, err := drv.Start(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := m.Destroy(); err != nil {
			t.Error(err)
		}
	})
	return m
}

func pidOf(m driver.Machine) int { return m.(interface{ Pid() int }).Pid() }

// journal returns the entries that the fake monitors have finished writing.
func (r *rig) journal() (entries []entry) {
	for line := range bytes.Lines(must(os.ReadFile(r.path("journal")))) {
		var e entry
		if json.Unmarshal(line, &e) == nil {
			entries = append(entries, e)
		}
	}
	return entries
}

// checkForLeaks fails the test if it ends with more on the host than it began.
func (r *rig) checkForLeaks(t *testing.T) {
	// The collector would close forgotten files.
	percent := debug.SetGCPercent(-1)
	before := holdings()
	t.Cleanup(func() {
		defer debug.SetGCPercent(percent)
		eventually(t, func() error {
			left := slices.DeleteFunc(holdings(), func(s string) bool { return slices.Contains(before, s) })
			if left = append(left, r.leftovers()...); len(left) > 0 {
				return fmt.Errorf("left behind: %q", left)
			}
			return nil
		})
	})
}

// holdings lists this process's open files and its threads' namespaces.
func holdings() (targets []string) {
	for _, pattern := range []string{"/proc/self/fd/*", "/proc/self/task/*/ns/mnt", "/proc/self/task/*/ns/net"} {
		for _, link := range must(filepath.Glob(pattern)) {
			if target, err := os.Readlink(link); err == nil {
				targets = append(targets, target)
			}
		}
	}
	return targets
}

// leftovers lists the run folders, and the monitors and cgroups of those that got so far.
func (r *rig) leftovers() []string {
	left := must(filepath.Glob(filepath.Join(r.config().Dir, "*")))
	for _, e := range r.journal() {
		if e.Pid == 0 {
			continue
		}
		if _, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", e.Pid)); err == nil {
			left = append(left, fmt.Sprint("process ", e.Pid))
		}
		if parent, err := cgroup.Parent(); err == nil {
			left = append(left, must(filepath.Glob(filepath.Join(parent.Dir, "*"+e.Args[1])))...)
		}
	}
	return left
}

func eventually(t *testing.T, try func() error) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}
