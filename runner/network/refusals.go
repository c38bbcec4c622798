package network

import (
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Refusals become events of the task, so a guest must not be able to make many.
const (
	refusalBurst       = 20
	refusalInterval    = time.Minute
	refusalsRemembered = 128

	floodNotice = "Refused more network traffic than can be listed: from here on, at most one refusal a minute is reported."
)

// refusals tells the user what was refused.
type refusals struct {
	notify   func(string)
	limiter  *rate.Limiter
	reported *recentSet[string]

	mu      sync.Mutex
	flooded bool
	// last is closed when the newest call of notify has returned.
	last chan struct{}
}

func newRefusals(notify func(string)) *refusals {
	r := &refusals{
		notify:   notify,
		limiter:  rate.NewLimiter(rate.Every(refusalInterval), refusalBurst),
		reported: newRecentSet[string](refusalsRemembered),
		last:     make(chan struct{}),
	}
	close(r.last)
	return r
}

// report never blocks. The caller must ensure that its text is safe to show.
func (r *refusals) report(what string, why error) { r.tell(fmt.Sprintf("Refused %s: %v.", what, why)) }

func (r *refusals) tell(sentence string) {
	if r.notify == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.reported.has(sentence):
	case r.limiter.Allow():
		r.reported.add(sentence)
		r.deliver(sentence)
	case !r.flooded:
		r.flooded = true
		r.deliver(floodNotice)
	}
}

// deliver chains the calls, which keeps them in order with no standing goroutine.
func (r *refusals) deliver(sentence string) {
	previous, done := r.last, make(chan struct{})
	r.last = done
	go func() {
		defer close(done)
		<-previous
		r.notify(sentence)
	}()
}

// wait returns once all that was reported has been delivered.
func (r *refusals) wait() {
	r.mu.Lock()
	last := r.last
	r.mu.Unlock()
	<-last
}
