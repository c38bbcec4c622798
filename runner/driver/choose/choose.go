// Package choose chooses a VM driver by finding out which ones boot a guest on
// this host. Nothing less will do: on some hosts KVM opens, and then hangs.
//
// It boots a test guest on every candidate at once. When one has booted, the better
// ones get as long again. Load slows them all alike, so a busy host does not change the
// choice. The result is kept in driver.json until the host reboots or the user, monitor
// or guest changes, and for only a day if a better driver lost the race.
package choose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/template"
	"github.com/rekindle-vm/rekindle/runner/internal/cgroup"
)

const (
	// Auto is the name that asks for the best driver that works.
	Auto = "auto"
	// Emulated is the name of QEMU without KVM, which is no security boundary.
	Emulated = "qemu-tcg"
)

// Config says which driver to open.
type Config struct {
	// Name is Auto, which is the default, or a driver's name.
	Name string
	// MayEmulate lets a name other than Emulated fall back to emulation.
	MayEmulate bool
	// Dir holds the machines' files and the remembered choice. Processes may share it.
	Dir string
	// Guest is what machines boot. The default is what driver.FindGuest finds.
	Guest driver.Guest
	// Templates is the folder of the templates that machines are cloned from, or
	// NoTemplates. Processes may share it. The default is a folder in Dir.
	Templates string
	// Log hears of trouble with templates and cgroups. It may be nil.
	Log *slog.Logger
}

// Open returns the best driver of that name that boots a guest here, and one
// line that says which it is and why. It clears what dead runners left in Dir.
// The caller closes the driver.
func Open(ctx context.Context, config Config) (_ *template.Driver, why string, err error) {
	wanted, err := named(config.Name)
	if err != nil {
		return nil, "", err
	}
	host, err := newHost(config.Dir, config.Guest)
	if err != nil {
		return nil, "", err
	}
	drv, why, err := choose(ctx, host, wanted, config.MayEmulate || config.Name == Emulated)
	if err != nil {
		return nil, "", err
	}
	if _, err := cgroup.Parent(); err != nil && config.Log != nil {
		config.Log.Warn("VMs get no cgroups, so their memory is limited by measuring it", "cause", err, "fix", cgroupFix)
	}
	cloner, err := withTemplates(drv, cmp.Or(config.Templates, filepath.Join(host.dir, "templates")), config.Log)
	return cloner, why, err
}

// host is what every candidate is opened with.
type host struct {
	dir   string
	guest driver.Guest
}

func newHost(dir string, guest driver.Guest) (h host, err error) {
	if dir == "" {
		return host{}, errors.New("open a driver: no folder was given for its machines")
	}
	if guest == (driver.Guest{}) {
		if guest, err = driver.FindGuest(); err != nil {
			return host{}, err
		}
	}
	if dir, err = filepath.Abs(dir); err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return host{}, fmt.Errorf("make the machines' folder: %w", err)
	}
	return host{dir: dir, guest: guest}, nil
}

func choose(ctx context.Context, h host, wanted []candidate, mayEmulate bool) (driver.Driver, string, error) {
	trials := prepare(h, wanted)
	refused := func(t *trial) bool { return t != nil && t.emulated && !mayEmulate }
	// Refused or not, emulation joins the race, which needs its time to tell that KVM hangs.
	if !refused(best(trials)) {
		memory := memoryOf(h, trials)
		// One lost race must not keep a runner from starting for as long as it is remembered.
		if !memory.recall(trials) || refused(best(trials)) {
			if err := race(ctx, h.guest, trials); err != nil {
				return nil, "", err
			}
			memory.keep(trials)
		}
	}

	winner := best(trials)
	var passedOver []string
	for _, t := range trials {
		if t == winner {
			break
		}
		passedOver = append(passedOver, fmt.Sprintf("%s: %v", t.title, t.err))
	}
	switch {
	case winner == nil:
		return nil, "", fmt.Errorf("no VM boots here; `rekindle doctor` says how to fix that (%s)", strings.Join(passedOver, "; "))
	case refused(winner):
		return nil, "", fmt.Errorf("no VM boots on KVM here, and emulation is no security boundary (%s). "+
			"`rekindle doctor` says how to get KVM; %s", strings.Join(passedOver, "; "), withoutKVM)
	}
	return winner.driver, explain(winner.title, passedOver), nil
}

// withoutKVM is what an operator can do on a host that will never have KVM.
const withoutKVM = "without it, pass --driver gvisor, or --driver " + Emulated + " to emulate if you trust every task"

// best returns the first trial that is not out, or nil.
func best(trials []*trial) *trial {
	for _, t := range trials {
		if t.err == nil {
			return t
		}
	}
	return nil
}

func explain(title string, passedOver []string) string {
	if len(passedOver) == 0 {
		return title + ", which booted a test guest"
	}
	return fmt.Sprintf("%s, the best that booted a test guest (%s)", title, strings.Join(passedOver, "; "))
}
