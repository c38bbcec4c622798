package data

import (
	"os"
	"testing"
)

const mib = 1 << 20

var large = os.Getenv("REKINDLE_TEST_LARGE") != ""

// scaled picks the size of a test: the promised one only on request.
func scaled(small, full int) int {
	if large {
		return full
	}
	return small
}

func TestSizes(t *testing.T) {
	t.Parallel()
	f := startFleet(t)
	runner := f.startRunner(t) // with no --local-images, it reads nothing of the submitter's
	w := workspaces{fleet: f, runner: runner, idle: memoryOf(t, runner, "VmRSS"), chunks: openChunks(t, f), image: workspaceImage(t)}
	t.Run("workspaces", func(t *testing.T) {
		if !large {
			t.Skip("it takes minutes; run make test-sizes")
		}
		t.Run("2 GiB", func(t *testing.T) { w.roundTrip(t, "big", 2048*mib, 0) })
		t.Run("20,000 files", func(t *testing.T) { w.roundTrip(t, "many", 4*mib, 20_000) })
	})
	t.Run("many checkpoints", w.manyCheckpoints)
	t.Run("uploads", func(t *testing.T) { uploads(t, f) })
}

func TestHostFaults(t *testing.T) {
	t.Parallel()
	f := startFleet(t)
	runner := f.startRunner(t, "--name", "first", "--lease", "10s")
	t.Run("checkpoint_every resumes a download", func(t *testing.T) { resumeDownload(t, f, runner) })
	t.Run("an OOM kill on the host resumes", func(t *testing.T) { hostOOM(t, f, runner) })
	t.Run("a thawed runner changes nothing", func(t *testing.T) { freezeAndThaw(t, f, runner) })
}
