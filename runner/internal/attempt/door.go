package attempt

import (
	"net/http"
	"sync"
	"time"
)

// knockPatience is how long a call that was announced has to arrive.
const knockPatience = 5 * time.Second

// door admits calls to a sandbox, and shuts only when none is inside or on its
// way. So falling asleep never cuts a call off.
type door struct {
	// clock stands still while the VM is paused.
	clock func() time.Duration

	mu       sync.Mutex
	handler  http.Handler // nil while shut
	inside   int
	lastUse  time.Duration
	expected time.Duration // a call is on its way until then
}

func (d *door) open(handler http.Handler) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.handler, d.lastUse, d.expected = handler, d.clock(), 0
}

func (d *door) shut() { d.open(nil) }

func (d *door) knock() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lastUse = d.clock()
	d.expected = d.lastUse + knockPatience
	return d.handler != nil
}

// enter returns a nil handler if the door is shut.
func (d *door) enter() (_ http.Handler, leave func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.handler == nil {
		return nil, nil
	}
	d.inside, d.expected = d.inside+1, 0
	return d.handler, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.inside, d.lastUse = d.inside-1, d.clock()
	}
}

// shutIfIdle shuts the door if it has been unused for the timeout. Otherwise it
// returns how much longer that takes at the least.
func (d *door) shutIfIdle(timeout time.Duration) (left time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.inside > 0 {
		return timeout
	}
	if left = max(d.lastUse+timeout, d.expected) - d.clock(); left <= 0 {
		d.handler = nil
	}
	return left
}
