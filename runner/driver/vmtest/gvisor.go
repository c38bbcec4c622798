package vmtest

import (
	"testing"

	"github.com/rekindle-vm/rekindle/runner/driver/gvisor"
)

// NeedGVisor skips a test on a host that lacks what that driver needs.
func NeedGVisor(t testing.TB) {
	t.Helper()
	if _, err := gvisor.New(gvisor.Config{Dir: t.TempDir()}); err != nil {
		t.Skipf("gVisor is NOT TESTED: %v", err)
	}
}
