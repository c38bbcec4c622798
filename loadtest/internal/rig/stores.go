package rig

import (
	"os"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/fleet"
)

// FleetStores starts a NATS cluster, and Redis with replicas and Sentinels, until the test ends.
// They are slow to start, so it skips the test unless REKINDLE_TEST_LARGE is set, and names the target that sets it.
func FleetStores(t testing.TB, target string) *fleet.Fleet {
	t.Helper()
	if os.Getenv("REKINDLE_TEST_LARGE") == "" {
		t.Skipf("it takes minutes: run `make %s`", target)
	}
	programs := t.TempDir()
	check(t, fleet.Build(t.Context(), programs, "github.com/nats-io/nats-server/v2"))
	f, err := fleet.Start(Context(t), fleet.Config{Dir: t.TempDir(), Programs: programs})
	check(t, err)
	t.Cleanup(func() { check(t, f.Close()) })
	return f
}
