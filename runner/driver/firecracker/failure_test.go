package firecracker_test

import (
	"bufio"
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/driver"
)

// The rig checks after each of these tests that nothing was left behind.

var requestPaths = []string{
	"/machine-config", "/boot-source", "/drives/root", "/drives/disk", "/network-interfaces/1", "/vsock", "/entropy", "/actions",
}

func wantFailure(ctx context.Context, t *testing.T, r *rig, spec driver.Spec, words string) {
	t.Helper()
	m, err := r.driver.Start(ctx, spec)
	if err == nil {
		t.Fatalf("started; destroy: %v", m.Destroy())
	}
	if !strings.Contains(err.Error(), words) {
		t.Errorf("got %q, want it to say %q", err, words)
	}
	if left := r.leftovers(); len(left) > 0 {
		t.Errorf("Start returned before these were gone: %q", left)
	}
}

func TestFailedStep(t *testing.T) {
	faults := map[fault]string{
		{"handshake", refuse}: `handshake was answered with "NO\n"`,
		{"greeting", refuse}:  "stranger",
		{"seccomp", refuse}:   "no seccomp policy",
	}
	for _, path := range requestPaths {
		faults[fault{path, refuse}] = "PUT /" + strings.Split(path, "/")[1] + ": fake refusal"
	}
	for _, step := range []string{"jailer", "/machine-config", "/actions", "handshake", "greeting"} {
		faults[fault{step, die}] = "fake death"
	}
	for f, words := range faults {
		t.Run(f.way+" at "+f.step, func(t *testing.T) {
			r := newRig(t, f)
			wantFailure(t.Context(), t, r, r.spec(), words)
		})
	}
}

func TestCancelledStart(t *testing.T) {
	for _, step := range []string{"jailer", "/boot-source", "handshake", "greeting"} {
		t.Run(step, func(t *testing.T) {
			r := newRig(t, fault{step, hang})
			ctx, cancel := context.WithCancelCause(t.Context())
			defer cancel(nil)
			failed := make(chan error, 1)
			go func() {
				_, err := r.driver.Start(ctx, r.spec())
				failed <- err
			}()
			eventually(t, func() error {
				if !slices.ContainsFunc(r.journal(), func(e entry) bool { return e.Hanging }) {
					return errors.New("the monitor never reached the step")
				}
				return nil
			})
			cause := errors.New("no more waitTimeout")
			cancel(cause)
			if err := <-failed; !errors.Is(err, cause) {
				t.Errorf("got %v, want %v", err, cause)
			}
		})
	}
}

func TestUnusableInput(t *testing.T) {
	for words, spoil := range map[string]func(*rig, *driver.Spec) error{
		"open the kernel":    func(r *rig, _ *driver.Spec) error { return os.Remove(r.path("kernel")) },
		"open the initramfs": func(r *rig, _ *driver.Spec) error { return os.Remove(r.path("initrd")) },
		"open the root disk": func(r *rig, _ *driver.Spec) error { return os.Remove(r.path("image")) },
		"others may read":    func(r *rig, _ *driver.Spec) error { return os.Chmod(r.path("image"), 0o600) },
		"jailer":             func(r *rig, _ *driver.Spec) error { return os.Remove(r.path("jailer")) },
		"at most 32 vCPUs":   func(_ *rig, spec *driver.Spec) error { spec.VCPUs = 33; return nil },
		"format the writable disk": func(r *rig, _ *driver.Spec) error {
			return os.WriteFile(r.path("mke2fs"), []byte("#!/bin/sh\nexit 1\n"), 0o755)
		},
	} {
		t.Run(words, func(t *testing.T) {
			r := newRig(t, fault{})
			spec := r.spec()
			if err := spoil(r, &spec); err != nil {
				t.Fatal(err)
			}
			wantFailure(t.Context(), t, r, spec, words)
		})
	}
}

func TestNothingOutlivesAKilledRunner(t *testing.T) {
	r := newRig(t, fault{})
	killRunner(t, r, func() {
		if left := r.leftovers(); len(left) < 2 {
			t.Errorf("a running machine shows only as %q", left)
		}
	})
}

// killRunner has another process start a machine, and kills that process once
// the caller has looked at it.
func killRunner(t *testing.T, r *rig, look func()) {
	runner := exec.CommandContext(t.Context(), must(os.Executable()), "runner", r.dir)
	runner.Stderr = os.Stderr
	must(runner.StdinPipe()) // held open, to keep it waiting
	stdout := must(runner.StdoutPipe())
	if err := runner.Start(); err != nil {
		t.Fatal(err)
	}
	if line, err := bufio.NewReader(stdout).ReadString('\n'); line != "started\n" {
		t.Fatalf("the runner said %q: %v", line, err)
	}
	look()
	if err := runner.Process.Kill(); err != nil {
		t.Error(err)
	}
	if err := runner.Wait(); err == nil {
		t.Error("the runner ended by itself")
	}
}
