package sandboxes

import (
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
)

func TestGuestShowsTheJVMItsCeiling(t *testing.T) {
	image := debianWith(t, serversAndJava...)
	shown := rig.Dev(t, t.TempDir()).CLI(t, "run", "--network", "none", "--memory", "128MiB", "--max-memory", "1GiB", image,
		"sh", "-c", "java -XshowSettings:system -XX:+PrintCommandLineFlags -version 2>&1").OK(t)
	rig.Contains(t, shown, "Memory Limit: 1.00G", "-XX:MaxHeapSize=268435456 ", "Effective CPU Count: 1")
}
