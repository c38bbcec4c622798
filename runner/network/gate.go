package network

import (
	"context"
	"sync"
)

// gate holds traffic back during a pause. The zero value is open.
type gate struct {
	mu sync.Mutex
	// reopened is nil while the gate is open.
	reopened chan struct{}
}

func (g *gate) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.reopened == nil {
		g.reopened = make(chan struct{})
	}
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.reopened != nil {
		close(g.reopened)
		g.reopened = nil
	}
}

func (g *gate) isShut() bool { return g.pause() != nil }

// pass waits until the gate is open. It fails if the context has ended.
func (g *gate) pass(ctx context.Context) error {
	for reopened := g.pause(); reopened != nil && ctx.Err() == nil; reopened = g.pause() {
		select {
		case <-reopened:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (g *gate) pause() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.reopened
}
