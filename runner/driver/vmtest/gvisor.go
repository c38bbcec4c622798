package vmtest

import (
	"testing"

	"github.com/rekindle-vm/rekindle/runner/driver/gvisor"
)

// CheckGVisor says what this host lacks for that driver, if anything.
func CheckGVisor(t testing.TB) error {
	t.Helper()
	_, err := gvisor.New(gvisor.Config{Dir: t.TempDir()})
	return err
}

// NeedGVisor skips a test on a host that lacks what that driver needs.
func NeedGVisor(t testing.TB) {
	t.Helper()
	if err := CheckGVisor(t); err != nil {
		t.Skipf("gVisor is NOT TESTED: %v", err)
	}
}
