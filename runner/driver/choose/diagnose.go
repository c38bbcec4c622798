package choose

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/firecracker"
	"github.com/rekindle-vm/rekindle/runner/driver/qemu"
	"github.com/rekindle-vm/rekindle/runner/internal/cgroup"
)

const cgroupFix = "run in a delegated cgroup: Delegate=yes in a systemd unit, `systemd-run --user --scope -p Delegate=yes`, or a privileged container"

// Check is one finding about the host.
type Check struct {
	Name string
	OK   bool
	// Required says that no task can run while the check fails.
	Required bool
	// Detail is what was found, and Fix what to do when the check fails.
	Detail, Fix string
}

// Diagnose examines what machines need, and boots a guest on each driver. It
// ignores the choice remembered in dir and replaces it. It is safe beside a
// runner that uses dir.
func Diagnose(ctx context.Context, dir string) []Check {
	guest, guestErr := driver.FindGuest()
	mke2fs, mke2fsErr := driver.FindProgram("mke2fs")
	monitor, monitorErr := driver.FindProgram(qemu.Program)
	parent, cgroupErr := cgroup.Parent()
	checks := []Check{
		Check{Name: "guest files", Required: true, Detail: filepath.Dir(guest.Kernel),
			Fix: "run `make install`, or set REKINDLE_DATA_DIR to the folder of vmlinux and initramfs"}.unless(guestErr),
		Check{Name: "mke2fs", Required: true, Detail: mke2fs, Fix: "apt-get install e2fsprogs"}.unless(mke2fsErr),
		Check{Name: "QEMU", Detail: monitor, Fix: "apt-get install qemu-system-x86"}.unless(monitorErr),
		Check{Name: "KVM", Detail: kvmDevice + " opens",
			Fix: kvmFix}.unless(openKVM()),
		Check{Name: "host memory limits", Detail: "each VM gets a cgroup under " + parent.Dir, Fix: cgroupFix}.unless(cgroupErr),
	}
	checks = append(checks, diagnoseFirecracker()...)
	if guestErr != nil || mke2fsErr != nil {
		return checks
	}
	return append(checks, diagnoseBoot(ctx, dir, guest)...)
}

func diagnoseBoot(ctx context.Context, dir string, guest driver.Guest) []Check {
	h, err := newHost(dir, guest)
	var trials []*trial
	if err == nil {
		trials = prepare(h, candidates)
		memory := memoryOf(h, trials)
		if err = race(ctx, h.guest, trials); err == nil {
			memory.keep(trials)
		}
	}
	if err != nil {
		return []Check{Check{Name: "test guests", Required: true, Fix: "pass a --dir that this user can write to"}.unless(err)}
	}

	var checks []Check
	for _, t := range trials {
		if !errors.Is(t.err, errNotNeeded) {
			checks = append(checks, Check{Name: t.title, Detail: "boots a guest", Fix: t.fix}.unless(t.err))
		}
	}
	checks = append(checks, diagnoseChoice(best(trials))...)
	for _, t := range append([]*trial{best(trials)}, prepare(h, byName)...) {
		if t != nil && t.err == nil {
			checks = append(checks, diagnoseSnapshots(t, readTracing()))
		}
	}
	return checks
}

func diagnoseChoice(winner *trial) []Check {
	switch {
	case winner == nil:
		return []Check{{Name: "driver", Required: true, Detail: "none boots a guest", Fix: "fix one of the drivers above"}}
	case winner.emulated:
		return []Check{
			{Name: "driver for dev", OK: true, Required: true, Detail: fmt.Sprintf("`dev` and `demo` pick %s, which is no security boundary", winner.title)},
			{Name: "driver for runner", Detail: "`runner` refuses to start, since no guest boots on KVM", Fix: "get KVM, as above; " + withoutKVM},
		}
	}
	return []Check{{Name: "driver", OK: true, Required: true, Detail: fmt.Sprintf("%s picks %s", Auto, winner.title)}}
}

func diagnoseSnapshots(t *trial, host tracing) Check {
	check := Check{Name: "snapshots on " + t.title}
	kind, err := t.driver.SnapshotKind()
	if err != nil {
		check.Fix = "use Firecracker or QEMU, or a drain or a crash restarts each task from its checkpoint"
		return check.unless(err)
	}
	check.Detail = "of the kind " + kind
	check.Fix, err = host.obstacle(t.driver.Name() == firecracker.Program)
	return check.unless(err)
}

// tracing is what decides whether this process may read the memory of its children, as a snapshot does.
type tracing struct {
	// filtered is why process_vm_readv fails even with nothing to read, if it does.
	filtered error
	// scope is kernel.yama.ptrace_scope, and capable says that the process has CAP_SYS_PTRACE.
	scope   string
	capable bool
}

func readTracing() tracing {
	_, filtered := unix.ProcessVMReadv(os.Getpid(), nil, nil, 0)
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // absent from a kernel without Yama
	var caps [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0])
	return tracing{filtered, strings.TrimSpace(string(scope)), err == nil && caps[0].Effective&(1<<unix.CAP_SYS_PTRACE) != 0}
}

// obstacle says what keeps a runner from reading its monitor, which may run as another user, and how to remove that.
func (t tracing) obstacle(otherUser bool) (fix string, _ error) {
	const grant = "give the runner CAP_SYS_PTRACE, in its container or its unit's capabilities"
	switch {
	case t.filtered != nil:
		return "allow that system call, in the container's seccomp profile or the unit's SystemCallFilter",
			fmt.Errorf("process_vm_readv fails: %w", t.filtered)
	case t.scope == "3":
		return "set it to 1 in /etc/sysctl.d, and reboot", errors.New("kernel.yama.ptrace_scope is 3, so nobody may read a VM's memory")
	case otherUser && !t.capable:
		return grant, errors.New("each VM runs as another user, whose memory this one may not read")
	case t.scope == "2" && !t.capable:
		return "sysctl kernel.yama.ptrace_scope=1, or " + grant, errors.New("kernel.yama.ptrace_scope is 2, so this user may not read a VM's memory")
	}
	return "", nil
}

// unless returns the check as passed, unless there is an error.
func (c Check) unless(err error) Check {
	if c.OK = err == nil; c.OK {
		c.Fix = ""
	} else {
		c.Detail = err.Error()
	}
	return c
}
