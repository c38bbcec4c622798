package firecracker_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/internal/cgroup"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/runner/vm/firecracker"
	"github.com/rekindle-vm/rekindle/runner/vm/vmtest"
)

// TestRealFirecracker asks the host's kernel how the real monitor is confined.
func TestRealFirecracker(t *testing.T) {
	if os.Getenv("REKINDLE_TEST_DRIVER") != "firecracker" {
		t.Skip("real Firecracker is NOT TESTED here; `make test-kvm` does that")
	}
	driver, err := firecracker.New(firecracker.Config{
		Guest: vmtest.Guest(t),
		Dir:   filepath.Join(t.TempDir(), strings.Repeat("long name, ", 20)),
	})
	if err != nil {
		t.Fatal(err)
	}
	spec := vm.Spec{RootDisk: vmtest.RootDisk(t), Disk: 16 << 20, VCPUs: 1, Memory: 32 << 20}
	pid := pidOf(start(t, driver, spec))
	checkApart(t, os.Getpid(), pid, pidOf(start(t, driver, spec)))

	for _, task := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))) {
		name, seccomp, capabilities := status(task, "Name"), status(task, "Seccomp"), status(task, "CapPrm")
		t.Logf("thread %q: Seccomp: %s, CapPrm: %s", name, seccomp, capabilities)
		if seccomp != "2" || strings.Trim(capabilities, "0") != "" {
			t.Errorf("thread %q is not confined", name)
		}
	}

	var files []string
	for _, file := range must(os.ReadDir(fmt.Sprintf("/proc/%d/root", pid))) {
		files = append(files, file.Name())
	}
	t.Log("root folder:", files)
	if !slices.Contains(files, "root.ext4") || slices.Contains(files, "proc") {
		t.Error("the monitor's root is not its jail")
	}

	group, own := must(cgroup.Of(pid)), must(cgroup.Of(os.Getpid()))
	t.Log("cgroup:", group.Dir)
	if group == own {
		t.Error("the monitor has no cgroup of its own")
	}
}

// checkApart wants the runner and each monitor to share no user and no
// namespace, and the monitors to have no network but their taps.
func checkApart(t *testing.T, runner int, monitors ...int) {
	t.Helper()
	seen := map[string]bool{}
	for _, pid := range append(monitors, runner) {
		dir := fmt.Sprintf("/proc/%d", pid)
		traits := []string{"uid " + status(dir, "Uid"), "gid " + status(dir, "Gid"), must(os.Readlink(dir + "/ns/mnt")), must(os.Readlink(dir + "/ns/net"))}
		t.Logf("process %s: %s", status(dir, "Name"), strings.Join(traits, ", "))
		for _, trait := range traits {
			if seen[trait] {
				t.Errorf("%s is shared", trait)
			}
			seen[trait] = true
		}
	}
	for _, pid := range monitors {
		// Some kernels give every namespace a few idle tunnel devices.
		devices := must(os.ReadFile(fmt.Sprintf("/proc/%d/net/dev", pid)))
		routes := must(os.ReadFile(fmt.Sprintf("/proc/%d/net/route", pid)))
		if !strings.Contains(string(devices), "tap0:") || strings.Count(string(routes), "\n") > 1 {
			t.Errorf("want a tap and no routes, got:\n%s%s", devices, routes)
		}
	}
}

// status returns the first value of a field in a process's status file.
func status(dir, field string) string {
	text := must(os.ReadFile(dir + "/status"))
	return string(regexp.MustCompile(`(?m)^` + field + `:\t([^\t\n]*)`).FindSubmatch(text)[1])
}
