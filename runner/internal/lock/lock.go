// Package lock is a mutex for which a wait can be given up. Whoever holds it may be waiting for a hostile guest.
package lock

import "context"

// Lock is made by [New].
type Lock chan struct{}

// New returns a lock that is free.
func New() Lock { return make(Lock, 1) }

// Lock waits for as long as it takes.
func (l Lock) Lock() { l <- struct{}{} }

// Unlock may be called by any goroutine.
func (l Lock) Unlock() { <-l }

// Hold locks, unless ctx ends first.
func (l Lock) Hold(ctx context.Context) (release func(), _ error) {
	select {
	case l <- struct{}{}:
		return l.Unlock, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
