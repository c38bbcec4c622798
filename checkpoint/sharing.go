package checkpoint

import (
	"context"
	"sync/atomic"
)

// Sharing keeps an attempt from deleting objects that a fork may need. Only the sweep can tell
// when nobody needs those. The zero Sharing is that of a scope with one holder.
type Sharing struct{ own atomic.Pointer[string] }

// ShareAllBut says that every object may have other holders, unless it is named after the token.
func (s *Sharing) ShareAllBut(token string) { s.own.Store(&token) }

// Guard returns a store that ignores the deletion of a shared object.
func (s *Sharing) Guard(store Store) Store { return guardedStore{store, s} }

type guardedStore struct {
	Store
	sharing *Sharing
}

func (g guardedStore) Delete(ctx context.Context, name string) error {
	_, token, inScope := parseName(name)
	if own := g.sharing.own.Load(); own != nil && inScope && token != *own {
		return nil
	}
	return g.Store.Delete(ctx, name)
}
