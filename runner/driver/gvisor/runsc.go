package gvisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/driver"
)

// prelude is process 1 of a new PID namespace, so that all of gVisor ends with
// it. It waits for a line, which says that it has its cgroups and its OOM score.
//
// runsc tells the guest the memory that it reads from /proc/meminfo. It takes a
// network namespace for the host's own if it finds rmem_default there, which
// newer kernels have in every namespace.
const prelude = `read -r _ &&
	mount -t proc proc /proc &&
	mount --bind meminfo /proc/meminfo &&
	mount -t tmpfs none /proc/sys/net/core &&
	exec env -i "$@"`

func command(program, dir string, control *os.File) *exec.Cmd {
	cmd := exec.Command("/bin/sh", "-c", prelude, "sh",
		program, "--root", dir+"/state", "--ignore-cgroups", "--network", "sandbox",
		"--overlay2", "none", // or runsc keeps the task's writes to itself, where no scan finds them
		"run", "--bundle", dir, "rekindle")
	cmd.Dir, cmd.Stdin = dir, control
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS}
	return cmd
}

// capabilities are those that a task has under Docker, and the init's right to
// mount and to set limits. They count only inside the sandbox.
var capabilities = []string{
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_MKNOD", "CAP_NET_BIND_SERVICE",
	"CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_ADMIN", "CAP_SYS_CHROOT", "CAP_SYS_PTRACE", "CAP_SYS_RESOURCE",
}

// describe writes what runsc reads, beside the working folder.
func describe(spec driver.Spec) error {
	config, err := json.Marshal(specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: guestDir},
		Process: &specs.Process{
			Args:         []string{"/init", proto.GVisorFlag},
			Cwd:          "/",
			Capabilities: &specs.LinuxCapabilities{Bounding: capabilities, Effective: capabilities, Permitted: capabilities},
			Rlimits:      []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: 1 << 16, Hard: 1 << 16}},
		},
		Linux: &specs.Linux{
			RootfsPropagation: "slave",
			Namespaces:        []specs.LinuxNamespace{{Type: specs.NetworkNamespace, Path: "/proc/1/ns/net"}},
		},
	})
	return errors.Join(err,
		os.WriteFile("../config.json", config, 0o600),
		os.WriteFile("../meminfo", fmt.Appendf(nil, "MemTotal: %d kB\n", spec.RAM()>>10), 0o644))
}

// nextCPU spreads machines over the host's processors.
var nextCPU atomic.Uint64

// pinTo keeps the calling thread, and so its children, on at most n processors.
func pinTo(n int) error {
	var allowed, chosen unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	var cpus []int
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	end := nextCPU.Add(uint64(n))
	for turn := end - uint64(n); turn < end; turn++ {
		chosen.Set(cpus[turn%uint64(len(cpus))])
	}
	return unix.SchedSetaffinity(0, &chosen)
}
