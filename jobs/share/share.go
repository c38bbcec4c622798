// Package share keeps one owner from taking all of something that everyone needs.
//
// An owner's share is nine tenths of what the other owners leave. So a lone owner
// can use nearly everything, and whoever holds less than the first to be refused
// can still add more. Nobody has to know in advance how many owners there are.
package share

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Of is the share of an owner who holds some, while some is free.
func Of(held, free int64) int64 { return max(held+free, 0) * 9 / 10 }

// Cuts says how much each owner gives up to free an amount: it comes from those
// who hold most, and leaves them level.
func Cuts(held map[string]int64, amount int64) map[string]int64 {
	sizes := slices.SortedFunc(maps.Values(held), func(a, b int64) int { return cmp.Compare(b, a) })
	var level, sum int64
	for i, size := range sizes {
		sum += size
		if level = max(sum-amount, 0) / int64(i+1); i+1 == len(sizes) || level >= sizes[i+1] {
			break
		}
	}
	cuts := map[string]int64{}
	for owner, size := range held {
		if size > level {
			cuts[owner] = size - level
		}
	}
	return cuts
}

// Store refuses what would take an owner past their share of a store.
type Store struct {
	// Full is wrapped by each refusal, and Remedy ends it.
	Full   error
	Remedy string
	// Expendable lowers each share to three quarters, which leaves the rest to data that matters more.
	Expendable bool
	// Measure returns what the store holds and can hold. A size of zero is no limit.
	Measure func(context.Context) (used, size int64, err error)
	// Held returns what one owner holds.
	Held func(ctx context.Context, owner string) (int64, error)

	allowance allowance
}

// Check returns an error unless the owner may add that many bytes.
func (s *Store) Check(ctx context.Context, owner string, bytes int64) error {
	shareOf := Of
	if s.Expendable {
		shareOf = func(held, free int64) int64 { return Of(held, free) * 5 / 6 }
	}
	if s.allowance.spend(bytes) {
		return nil
	}
	used, size, err := s.Measure(ctx)
	if err != nil || size <= 0 {
		return err
	}
	// No share is reached until the store is as full as a lone owner could make it.
	if spare := shareOf(0, size) - used - bytes; spare >= 0 {
		s.allowance.renew(spare)
		return nil
	}
	held, err := s.Held(ctx, owner)
	if limit := shareOf(held, size-used); err == nil && held+bytes > limit {
		return fmt.Errorf("%w: owner %s holds %s and needs %s more, but its share is %s of %s; %s", s.Full,
			owner, schemas.Size(held), schemas.Size(bytes), schemas.Size(limit), schemas.Size(size), s.Remedy)
	}
	return err
}

// allowance is space that a daemon may use without measuring again. It lasts a second,
// and is so small a part of the free space that many daemons can each have one.
type allowance struct {
	mu    sync.Mutex
	bytes int64
	until time.Time
}

func (a *allowance) renew(spare int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.bytes, a.until = spare/64, time.Now().Add(time.Second)
}

func (a *allowance) spend(bytes int64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.bytes -= bytes
	return a.bytes >= 0 && time.Now().Before(a.until)
}
