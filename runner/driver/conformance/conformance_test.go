package conformance_test

import (
	"log/slog"
	"os"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/driver/choose"
	"github.com/rekindle-vm/rekindle/runner/driver/conformance"
	"github.com/rekindle-vm/rekindle/runner/driver/template"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
)

// TestConformance checks the driver that REKINDLE_TEST_DRIVER names, or else
// the one that `rekindle dev` would pick on this host.
func TestConformance(t *testing.T) { check(t, os.Getenv("REKINDLE_TEST_DRIVER")) }

func TestGVisor(t *testing.T) {
	vmtest.NeedGVisor(t)
	check(t, "gvisor")
}

func check(t *testing.T, name string) {
	conformance.Run(t, func(dir string) (*template.Driver, error) {
		driver, why, err := choose.Open(t.Context(), choose.Config{
			Name: name, MayEmulate: true, Dir: dir, Guest: vmtest.Guest(t),
			Templates: vmtest.TemplateDir(), Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
		})
		t.Log("driver:", why)
		return driver, err
	})
}
