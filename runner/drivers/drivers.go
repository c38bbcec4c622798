// Package drivers chooses a VM driver by finding out which ones boot a guest on
// this host. Nothing less will do: on some hosts KVM opens, and then hangs.
package drivers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/runner/vm/template"
)

// Auto is the name that asks for the best driver that works.
const Auto = "auto"

// Config says which driver to open.
type Config struct {
	// Name is Auto, which is the default, or a driver's name.
	Name string
	// Dir holds the machines' files and the remembered choice. Processes may share it.
	Dir string
	// Guest is what machines boot. The default is what vm.FindGuest finds.
	Guest vm.Guest
	// Templates is the folder of the snapshots that machines are cloned from, or
	// NoTemplates. Processes may share it. The default is a folder in Dir.
	Templates string
	// Log hears of trouble with templates. It may be nil.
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
	driver, why, err := choose(ctx, host, wanted)
	if err != nil {
		return nil, "", err
	}
	cloner, err := withTemplates(driver, cmp.Or(config.Templates, filepath.Join(host.dir, "templates")), config.Log)
	return cloner, why, err
}

// host is what every candidate is opened with.
type host struct {
	dir   string
	guest vm.Guest
}

func newHost(dir string, guest vm.Guest) (h host, err error) {
	if dir == "" {
		return host{}, errors.New("open a driver: no folder was given for its machines")
	}
	if guest == (vm.Guest{}) {
		if guest, err = vm.FindGuest(); err != nil {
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

func choose(ctx context.Context, h host, wanted []candidate) (vm.Driver, string, error) {
	trials := prepare(h, wanted)
	memory := memoryOf(h, trials)
	if !memory.recall(trials) {
		if err := race(ctx, h.guest, trials); err != nil {
			return nil, "", err
		}
		memory.keep(trials)
	}

	var passedOver []string
	for _, t := range trials {
		if t.err == nil {
			return t.driver, explain(t.title, passedOver), nil
		}
		passedOver = append(passedOver, fmt.Sprintf("%s: %v", t.title, t.err))
	}
	return nil, "", fmt.Errorf("no VM boots here; `rekindle doctor` says how to fix that (%s)", strings.Join(passedOver, "; "))
}

func explain(title string, passedOver []string) string {
	if len(passedOver) == 0 {
		return title + ", which booted a test guest"
	}
	return fmt.Sprintf("%s, the best that booted a test guest (%s)", title, strings.Join(passedOver, "; "))
}
