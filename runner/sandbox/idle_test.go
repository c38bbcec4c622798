package sandbox

import (
	"net/http"
	"testing"
	"time"
)

// A fork can be served just after an eviction has closed the sandbox.
func TestACallThatBeginsOnceClosedIsNotCounted(t *testing.T) {
	idle := idleTracker{clock: func() time.Duration { return 0 }}
	handler, end := idle.begin()
	idle.open(http.NotFoundHandler())
	end()
	if handler != nil || idle.active != 0 {
		t.Errorf("the handler is %v, and %d calls are counted", handler, idle.active)
	}
}
