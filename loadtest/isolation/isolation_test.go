package isolation

import (
	"sync"
	"testing"
)

// TestIsolation shares one service, since each runner starts by booting a test guest.
func TestIsolation(t *testing.T) {
	s := startService(t)

	var slow sync.WaitGroup
	slow.Go(func() {
		t.Run("Debian", s.testDebian)
		t.Run("Chromium", s.testChromium)
		t.Run("Node", s.testNode)
	})
	t.Run("input", s.testInput)
	t.Run("listening", s.testListening)
	t.Run("host paths", s.testHostPaths)
	t.Run("unshared registry", s.testUnsharedRegistry)
	t.Run("secrets and owners", s.testSecretsAndOwners)
	t.Run("containment", s.testContainment)
	slow.Wait()

	t.Run("fairness", s.testFairness) // last, since it leaves a long queue
}
