package sandbox

import (
	"net/http"
	"sync"
	"time"
)

// arrivalTimeout is how long a call that was announced has to arrive.
const arrivalTimeout = 5 * time.Second

// idleTracker admits calls to a sandbox, and closes only when none is under way or
// announced. So falling asleep never cuts a call off.
type idleTracker struct {
	// clock stops while the VM is paused.
	clock func() time.Duration

	mu       sync.Mutex
	handler  http.Handler // nil while closed
	active   int
	lastUse  time.Duration
	expected time.Duration // a call is on its way until then
}

func (t *idleTracker) open(handler http.Handler) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.handler, t.lastUse, t.expected = handler, t.clock(), 0
}

func (t *idleTracker) close() { t.open(nil) }

// current is nil while the sandbox is closed.
func (t *idleTracker) current() http.Handler {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.handler
}

// announce expects a call, and reports whether the sandbox is open.
func (t *idleTracker) announce() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastUse = t.clock()
	t.expected = t.lastUse + arrivalTimeout
	return t.handler != nil
}

// begin counts a call until end. If the sandbox is closed, the handler is nil and end does nothing.
func (t *idleTracker) begin() (_ http.Handler, end func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.handler == nil {
		return nil, func() {}
	}
	t.active, t.expected = t.active+1, 0
	return t.handler, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.active, t.lastUse = t.active-1, t.clock()
	}
}

// awaitCalls returns once no call is under way, or after the timeout.
func (t *idleTracker) awaitCalls(timeout time.Duration) {
	busy := func() bool {
		t.mu.Lock()
		defer t.mu.Unlock()
		return t.active > 0
	}
	for began := time.Now(); busy() && time.Since(began) < timeout; {
		time.Sleep(5 * time.Millisecond)
	}
}

// closeIfIdle closes the sandbox if it has been unused for the timeout. Otherwise it
// returns how much longer that takes at the least.
func (t *idleTracker) closeIfIdle(timeout time.Duration) (left time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.active > 0 {
		return timeout
	}
	if left = max(t.lastUse+timeout, t.expected) - t.clock(); left <= 0 {
		t.handler = nil
	}
	return left
}
