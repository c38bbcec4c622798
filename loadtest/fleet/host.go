package fleet

import (
	"context"
	"slices"
)

// Host is the nodes that would share a machine: the first of each kind, or the second, or the third.
type Host []*Node

// HostOf returns the host that a Redis node is on.
func (f *Fleet) HostOf(redis *Node) (h Host) {
	i := slices.Index(f.Redis, redis)
	for _, nodes := range [][]*Node{f.NATS, f.Redis, f.Sentinels, f.Servers, f.Runners} {
		if i < len(nodes) {
			h = append(h, nodes[i])
		}
	}
	return h
}

// Freeze stops all its nodes.
func (h Host) Freeze() {
	for _, n := range h {
		n.Freeze()
	}
}

// Thaw ends a Freeze.
func (h Host) Thaw() {
	for _, n := range h {
		n.Thaw()
	}
}

// Kill ends all its nodes at one moment, so that none sees another go.
func (h Host) Kill() {
	h.Freeze()
	for _, n := range h {
		n.Kill()
	}
}

// Start starts all its nodes at once, and returns when they are ready.
func (h Host) Start(ctx context.Context) error { return startAll(ctx, h) }

// Leaves reports whether a link joins it to another host.
func (h Host) Leaves(l *Link) bool { return slices.Contains(h, l.From) != slices.Contains(h, l.To) }
