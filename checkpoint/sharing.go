package checkpoint

import (
	"context"
	"strings"
	"sync"
)

// Sharing keeps an attempt from deleting objects that a fork may need. Only the sweep can tell
// when nobody needs those. The zero Sharing is that of a scope with one holder.
type Sharing struct {
	mu sync.Mutex
	// own names the objects that were stored since the last call of Share. It is nil until the first.
	own map[string]bool
}

// Share says that all objects stored so far may have other holders.
func (s *Sharing) Share() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.own = map[string]bool{}
}

// Guard returns a store that ignores the deletion of a shared object.
func (s *Sharing) Guard(store Store) Store { return guardedStore{store, s} }

func (s *Sharing) add(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.own != nil {
		s.own[name] = true
	}
}

// release reports whether the object may be deleted. If that then fails, it is left to the sweep.
func (s *Sharing) release(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer delete(s.own, name)
	return s.own == nil || s.own[name] || !strings.HasPrefix(name, taskPrefix)
}

type guardedStore struct {
	Store
	sharing *Sharing
}

func (g guardedStore) Put(ctx context.Context, name string, data []byte) error {
	g.sharing.add(name)
	return g.Store.Put(ctx, name, data)
}

func (g guardedStore) Delete(ctx context.Context, name string) error {
	if !g.sharing.release(name) {
		return nil
	}
	return g.Store.Delete(ctx, name)
}
