// Package budget bounds the memory that a process spends on what its clients
// send, and shares that memory between them.
package budget

import (
	"context"
	"slices"
	"sync"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Small is the most that is granted without being counted. A connection costs as much.
const Small = 64 * schemas.KiB

// The budgets of this process. Whoever needs both reserves from Bodies first.
var (
	// Bodies is for requests that are arriving, or waiting to be parsed.
	Bodies = New(64*schemas.MiB, 32*schemas.MiB)
	// Parsing is for a [schemas.ParseCost].
	Parsing = New(withSpare(schemas.MaxParseCost)+64*schemas.MiB, withSpare(schemas.MaxParseCost))
)

// withSpare is what must be free for n to be granted. So however many large
// requests come, there is room left for smaller ones.
func withSpare(n schemas.Size) schemas.Size { return n + n/8 }

// Budget is an amount of memory, of which each client may hold a share.
type Budget struct {
	share schemas.Size

	mu      sync.Mutex
	free    schemas.Size
	held    map[string]schemas.Size
	waiting []*request // oldest first
}

type request struct {
	client  string
	size    schemas.Size
	granted chan struct{}
}

// New returns a budget of which nothing is reserved.
func New(total, share schemas.Size) *Budget {
	return &Budget{share: share, free: total, held: map[string]schemas.Size{}}
}

// Reserve waits until the client may use that much memory, or ctx is done.
func (b *Budget) Reserve(ctx context.Context, client string, size schemas.Size) (release func(), err error) {
	if size <= Small {
		return func() {}, nil
	}
	r := &request{client, size, make(chan struct{})}
	b.mu.Lock()
	b.waiting = append(b.waiting, r)
	b.grant()
	b.mu.Unlock()

	select {
	case <-r.granted:
		return func() { b.end(r) }, nil
	case <-ctx.Done():
		b.end(r)
		return nil, ctx.Err()
	}
}

// end withdraws a request, or takes back what it was granted.
func (b *Budget) end(r *request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.Index(b.waiting, r); i >= 0 {
		b.waiting = slices.Delete(b.waiting, i, i+1)
	} else {
		b.free += r.size
		if b.held[r.client] -= r.size; b.held[r.client] == 0 {
			delete(b.held, r.client)
		}
	}
	b.grant()
}

// grant serves the requests that fit, oldest first. While a client that holds
// nothing is waiting, others get no more unless it is tiny beside what they hold:
// a stream of requests cannot keep it out, and it does not stop their small ones.
func (b *Budget) grant() {
	starved := false
	b.waiting = slices.DeleteFunc(b.waiting, func(r *request) bool {
		held := b.held[r.client]
		if need := withSpare(r.size); need > b.free || need > b.share-held {
			starved = starved || held == 0
			return false
		}
		if starved && held > 0 && r.size > held/64 {
			return false
		}
		b.free, b.held[r.client] = b.free-r.size, held+r.size
		close(r.granted)
		return true
	})
}
