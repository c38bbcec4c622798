package firecracker_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/driver/firecracker"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/runner/internal/cgroup"
)

// TestRealFirecracker asks the host's kernel how the real monitor is confined,
// and what is left of it when its runner is killed.
func TestRealFirecracker(t *testing.T) {
	if os.Getenv("REKINDLE_TEST_DRIVER") != "firecracker" {
		t.Skip("real Firecracker is NOT TESTED here; `make test-kvm` does that")
	}
	r, guest := &rig{dir: t.TempDir()}, vmtest.Guest(t)
	for name, target := range map[string]string{"kernel": guest.Kernel, "initrd": guest.Initramfs, "image": vmtest.RootDisk(t)} {
		check(os.Symlink(target, r.path(name)))
	}
	driver, err := firecracker.New(r.config())
	if err != nil {
		t.Fatal(err)
	}

	// Another runner's machine runs beside ours, until that runner is killed.
	var traces []string
	killRunner(t, r, func() {
		runDir := must(filepath.Glob(filepath.Join(r.config().Dir, "*")))[0]
		group := cgroup.Group{Dir: must(os.Readlink(filepath.Join(runDir, "cgroup")))}
		theirs := must(group.Processes())[0]
		traces = []string{runDir, group.Dir, fmt.Sprintf("/proc/%d/exe", theirs)}

		ours := pidOf(start(t, driver, r.spec()))
		checkApart(t, os.Getpid(), ours, theirs)
		checkConfined(t, ours)
	})
	eventually(t, func() error {
		for _, path := range traces {
			if _, err := os.Stat(path); err == nil {
				return fmt.Errorf("%s outlived its runner", path)
			}
		}
		return nil
	})
	t.Log("after kill -9 of a runner, its monitor, folder and cgroup are gone")
}

func checkConfined(t *testing.T, pid int) {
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
