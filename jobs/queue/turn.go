package queue

import "sync"

// A Turn keeps the work messages of submissions that are admitted side by side
// in the order of those submissions. The zero Turn waits for nobody.
type Turn struct {
	previous <-chan struct{}
	pass     func()
}

// line deals out turns, to one goroutine.
type line struct{ last <-chan struct{} }

func (l *line) join() Turn {
	passed := make(chan struct{})
	turn := Turn{previous: l.last, pass: sync.OnceFunc(func() { close(passed) })}
	l.last = passed
	return turn
}

// take runs f after all earlier turns, and before all later ones.
func (t Turn) take(f func()) {
	if t.previous != nil {
		<-t.previous
	}
	if f(); t.pass != nil {
		t.pass()
	}
}

// Await returns once all earlier turns are over, and leaves this one open.
func (t Turn) Await() { Turn{previous: t.previous}.take(func() {}) }
