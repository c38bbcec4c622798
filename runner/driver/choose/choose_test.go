package choose

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver"
)

const never = 1000 * time.Hour

// scripted is a driver whose boots take a set time and have a set outcome.
type scripted struct {
	driver.Driver
	name    string
	boot    time.Duration
	bootErr error
	openErr error

	starts, running atomic.Int32
}

func (s *scripted) Name() string { return s.name }

func (s *scripted) Start(ctx context.Context, _ driver.Spec) (driver.Machine, error) {
	s.starts.Add(1)
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(s.boot):
	}
	if s.bootErr != nil {
		return nil, s.bootErr
	}
	s.running.Add(1)
	return scriptedMachine{driver: s}, nil
}

type scriptedMachine struct {
	driver.Machine
	driver *scripted
}

func (m scriptedMachine) Destroy() error {
	m.driver.running.Add(-1)
	return nil
}

func candidatesOf(drivers ...*scripted) []candidate {
	var list []candidate
	for _, d := range drivers {
		list = append(list, candidate{title: d.name, emulated: d.name == Emulated, open: func(host) (driver.Driver, error) { return d, d.openErr }})
	}
	return list
}

func testHost(t *testing.T) host {
	dir := t.TempDir()
	return host{dir: dir, guest: driver.Guest{Kernel: filepath.Join(dir, "vmlinux")}}
}

func TestChoice(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		best, worst *scripted
		want, why   string
		took        time.Duration
	}{
		"the best does not wait for the rest": {&scripted{boot: s}, &scripted{boot: 9 * s}, "best", "booted", s},
		"the best may be second to boot":      {&scripted{boot: 5 * s}, &scripted{boot: 3 * s}, "best", "booted", 5 * s},
		"a busy host slows both":              {&scripted{boot: 100 * s}, &scripted{boot: 90 * s}, "best", "booted", 100 * s},
		"a hang costs one more boot":          {&scripted{boot: never}, &scripted{boot: 2 * s}, "worst", "best: the guest hangs", 4 * s},
		"a failure costs nothing":             {&scripted{bootErr: errors.New("bang")}, &scripted{boot: 2 * s}, "worst", "best: bang", 2 * s},
		"what is missing is named":            {&scripted{openErr: errors.New("absent")}, &scripted{boot: 2 * s}, "worst", "best: absent", 2 * s},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c.best.name, c.worst.name = "best", "worst"
				start := time.Now()
				drv, why, err := choose(t.Context(), testHost(t), candidatesOf(c.best, c.worst), false)
				if err != nil {
					t.Fatal(err)
				}
				if took := time.Since(start); drv.Name() != c.want || !strings.Contains(why, c.why) || took != c.took {
					t.Errorf("chose %s after %v (%s), want %s after %v (%s)", drv.Name(), took, why, c.want, c.took, c.why)
				}
				if c.best.running.Load()+c.worst.running.Load() != 0 {
					t.Error("a test guest is still running")
				}
			})
		})
	}
}

func TestChoiceIsRemembered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, hung, slow := testHost(t), &scripted{name: "hung", boot: never}, &scripted{name: "slow", boot: time.Second}
		expect := func(when string, races int32) {
			t.Helper()
			drv, why, err := choose(t.Context(), h, candidatesOf(hung, slow), false)
			if err != nil || drv != slow || !strings.Contains(why, "hung: ") || slow.starts.Load() != races {
				t.Fatalf("%s: %d races, want %d; %q, %v", when, slow.starts.Load(), races, why, err)
			}
		}
		write := func(path, text string) {
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		expect("at first", 1)
		expect("again", 1)
		write(h.guest.Kernel, "another kernel")
		expect("with a new kernel", 2)
		time.Sleep(doubtAfter + time.Second)
		expect("much later", 3)
		write(filepath.Join(h.dir, "driver.json"), "{")
		expect("with a torn file", 4)
		hung.openErr = errors.New("absent")
		expect("with a driver gone", 5)
	})
}

func TestNoChoiceIsNotRemembered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, only := testHost(t), &scripted{name: "only", boot: never}
		if _, _, err := choose(t.Context(), h, candidatesOf(only), false); err == nil || !strings.Contains(err.Error(), "only: the guest hangs") {
			t.Errorf("with a hung driver: %v", err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, _, err := choose(ctx, h, candidatesOf(only), false); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("when cancelled: %v", err)
		}
		only.boot = time.Second
		if drv, _, err := choose(t.Context(), h, candidatesOf(only), false); err != nil || drv != only {
			t.Errorf("once it works: %v, %v", drv, err)
		}
	})
}

func TestEmulationIsNoFallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, kvm, emulator := testHost(t), &scripted{name: "kvm", openErr: errors.New("absent")}, &scripted{name: Emulated, boot: time.Second}
		wantRefusal := func(cause string, after time.Duration) {
			t.Helper()
			start := time.Now()
			_, _, err := choose(t.Context(), h, candidatesOf(kvm, emulator), false)
			if err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), "--driver qemu-tcg") || time.Since(start) != after {
				t.Errorf("got %v after %v, want %q and what to do after %v", err, time.Since(start), cause, after)
			}
		}
		wantRefusal("kvm: absent", 0)

		kvm.openErr, kvm.boot = nil, never
		if drv, _, err := choose(t.Context(), h, candidatesOf(kvm, emulator), true); drv != emulator {
			t.Errorf("where it is allowed: %v, %v", drv, err)
		}
		wantRefusal("kvm: the guest hangs", 2*time.Second)

		kvm.boot = time.Second
		if drv, _, err := choose(t.Context(), h, candidatesOf(kvm, emulator), false); drv != kvm {
			t.Errorf("once KVM works: %v, %v", drv, err)
		}
	})
}

func TestDiagnoseSaysThatARunnerNeedsMoreThanEmulation(t *testing.T) {
	checks := diagnoseChoice(&trial{candidate: candidates[len(candidates)-1]})
	if len(checks) != 2 || !checks[0].OK || checks[1].OK || checks[1].Required || !strings.Contains(checks[1].Fix, "--driver qemu-tcg") {
		t.Errorf("got %+v, want dev to pass, and the runner to fail with its fix", checks)
	}
}

func TestUnknownNameIsRefused(t *testing.T) {
	_, _, err := Open(t.Context(), Config{Name: "bochs", Dir: t.TempDir()})
	if err == nil || !strings.Contains(err.Error(), `"bochs"`) || !strings.Contains(err.Error(), "qemu") {
		t.Errorf("got %v, want the name and the known ones", err)
	}
}

func TestDiagnoseNamesWhatIsMissing(t *testing.T) {
	t.Setenv("REKINDLE_DATA_DIR", t.TempDir())
	t.Setenv("PATH", t.TempDir())
	found := map[string]Check{}
	for _, c := range Diagnose(t.Context(), t.TempDir()) {
		found[c.Name] = c
		if c.Detail == "" || c.OK == (c.Fix != "") {
			t.Errorf("a check needs a detail, and a fix just when it fails: %+v", c)
		}
	}
	if c := found["guest files"]; c.OK || !c.Required || !strings.Contains(c.Detail, "vmlinux") {
		t.Errorf("without a kernel: %+v", c)
	}
	if c := found["QEMU"]; c.OK || !strings.Contains(c.Fix, "qemu-system-x86") {
		t.Errorf("without QEMU: %+v", c)
	}
	if c := found["Firecracker's program"]; c.OK || c.Required || !strings.Contains(c.Fix, "install-firecracker.sh") {
		t.Errorf("without Firecracker: %+v", c)
	}
}
