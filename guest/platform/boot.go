// Package platform makes a bare Linux kernel into a machine for the agent: it
// loads drivers, finds the control connection, mounts the image under an
// overlay, brings up the network and keeps the cgroups. Under gVisor, the host
// does much of that, and this package makes up for the lack of cgroups.
package platform

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/agent"
	"github.com/rekindle-vm/rekindle/guest/internal/mount"
	"github.com/rekindle-vm/rekindle/guest/internal/slack"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

// helperFile is in the initramfs, beside the init.
const helperFile = "/helper"

// Run is the life of a VM's guest. It returns the reason for its end.
func Run() error {
	m, err := boot()
	if err != nil {
		return fmt.Errorf("boot: %w", err)
	}
	cmdline, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return err
	}
	args := strings.Fields(string(cmdline))
	if slices.Contains(args, proto.EmulatedFlag) {
		if err := slack.Widen(); err != nil {
			return err
		}
	}
	accept, err := listen(args)
	if err != nil {
		return fmt.Errorf("find the control connection: %w", err)
	}
	return run(m, accept.serve)
}

// run has serve answer the host's calls, until that fails or the init gets a signal.
func run(p agent.Platform, serve func(proto.Handlers) error) error {
	// The init's memory comes on top of every task's.
	debug.SetGCPercent(50)
	ended := make(chan error, 1)
	go func() { ended <- serve(agent.Handlers(p)) }()

	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	select {
	case err := <-ended:
		return err
	case sig := <-signals:
		return fmt.Errorf("the task sent the init a signal: %v", sig)
	}
}

// Reboot ends the VM. It returns only if that fails.
func Reboot() error {
	return fmt.Errorf("reboot: %w", unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART))
}

// boot does all that is the same for every task, and so can be in a template.
// It touches no disk.
func boot() (*machine, error) {
	err := mount.All(
		mount.Point{Kind: "proc", Target: "/proc", Flags: mount.Inert},
		mount.Point{Kind: "sysfs", Target: "/sys", Flags: mount.Inert},
		mount.Point{Kind: "devtmpfs", Target: "/dev"},
		mount.Point{Kind: "cgroup2", Target: cgroupDir, Flags: mount.Inert},
	)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(loadBootModules(), tune()); err != nil {
		return nil, err
	}
	if err := configureNetwork(); err != nil {
		return nil, fmt.Errorf("configure network: %w", err)
	}
	tasks, err := newTaskGroup()
	if err != nil {
		return nil, fmt.Errorf("make the task's cgroup: %w", err)
	}
	random, err := openRandom()
	if err != nil {
		return nil, err
	}
	modules, err := offerModules()
	if err != nil {
		return nil, fmt.Errorf("offer the kernel's modules: %w", err)
	}
	proto.WarmCodecs()
	runtime.GC() // or the first collection would fall into each clone's start
	return &machine{taskGroup: tasks, random: random, modules: modules}, nil
}
