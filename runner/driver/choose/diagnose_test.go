package choose

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/firecracker"
	"github.com/rekindle-vm/rekindle/runner/driver/gvisor"
)

// snapshotting is a driver of some name that has snapshots.
type snapshotting struct {
	driver.Driver
	name string
}

func (s snapshotting) Name() string                  { return s.name }
func (s snapshotting) SnapshotKind() (string, error) { return s.name + " 1.0", nil }

func TestDiagnoseSnapshots(t *testing.T) {
	jailed, child := snapshotting{name: new(firecracker.Driver).Name()}, snapshotting{name: "qemu"}
	for _, test := range []struct {
		driver      driver.Driver
		host        tracing
		detail, fix string
	}{
		{child, tracing{scope: "1"}, "qemu 1.0", ""},
		{jailed, tracing{scope: "2", capable: true}, "firecracker 1.0", ""},
		{jailed, tracing{}, "another user", "CAP_SYS_PTRACE"},
		{child, tracing{scope: "2"}, "ptrace_scope is 2", "ptrace_scope=1"},
		{child, tracing{scope: "3", capable: true}, "ptrace_scope is 3", "reboot"},
		{child, tracing{filtered: syscall.EPERM, capable: true}, "process_vm_readv", "seccomp"},
		{new(gvisor.Driver), tracing{capable: true}, "gVisor has no snapshots", "QEMU"},
	} {
		got := diagnoseSnapshots(&trial{driver: test.driver}, test.host)
		if got.Required || got.OK != (test.fix == "") || !strings.Contains(got.Detail, test.detail) || !strings.Contains(got.Fix, test.fix) {
			t.Errorf("%s with %+v: %+v", test.driver.Name(), test.host, got)
		}
	}
}

func TestDiagnoseReportsARefusedRelease(t *testing.T) {
	for release, want := range map[string]string{"1.16.1": "1.16.1", "1.16.0": "install 1.16.1 or later", "unknown": "gives no version"} {
		bin := t.TempDir()
		t.Setenv("PATH", bin)
		for _, program := range []string{firecracker.Program, firecracker.Jailer} {
			if err := os.WriteFile(filepath.Join(bin, program), []byte("#!/bin/sh\necho Firecracker v"+release), 0o700); err != nil {
				t.Fatal(err)
			}
		}
		checks := diagnoseFirecracker()
		if got := checks[len(checks)-1]; got.OK != (release == want) || !strings.Contains(got.Detail, want) {
			t.Errorf("release %s: %+v", release, got)
		}
	}
}
