package network

import (
	"maps"
	"slices"
	"sync"
)

// recentSet remembers at least the size keys used last, and at most twice as many.
type recentSet[K comparable] struct {
	size int

	mu         sync.Mutex
	fresh, old map[K]bool
}

func newRecentSet[K comparable](size int) *recentSet[K] {
	return &recentSet[K]{size: size, fresh: map[K]bool{}}
}

func (s *recentSet[K]) add(key K) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.touch(key)
}

// has counts as a use of the key, if it is there.
func (s *recentSet[K]) has(key K) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.fresh[key] || s.old[key]
	if found {
		s.touch(key)
	}
	return found
}

// all lists the keys, those used last at the end.
func (s *recentSet[K]) all() []K {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(slices.Collect(maps.Keys(s.old)), maps.Keys(s.fresh))
}

func (s *recentSet[K]) touch(key K) {
	s.fresh[key] = true
	if len(s.fresh) >= s.size {
		s.fresh, s.old = map[K]bool{}, s.fresh
	}
}
