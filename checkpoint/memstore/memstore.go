// Package memstore is an object.Store in memory, for tests.
package memstore

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
)

// Store holds objects in a map. The zero Store is empty and has no limit.
type Store struct {
	// MaxBytes, if not zero, bounds the names and the data together. Set it before use.
	MaxBytes int64

	mu      sync.Mutex
	objects map[string][]byte
	size    int64
}

// Size returns the bytes in use.
func (s *Store) Size() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.size
}

// Put implements object.Store.
func (s *Store) Put(ctx context.Context, name string, data []byte) error {
	return s.do(ctx, "put", name, func() error {
		size := s.size - s.sizeOf(name) + int64(len(name)+len(data))
		switch {
		case len(data) > object.MaxSize:
			return checkpoint.ErrTooLarge
		case s.MaxBytes > 0 && size > s.MaxBytes:
			return object.ErrFull
		case s.objects == nil:
			s.objects = map[string][]byte{}
		}
		s.objects[name], s.size = slices.Clone(data), size
		return nil
	})
}

// Get implements object.Store.
func (s *Store) Get(ctx context.Context, name string) (data []byte, err error) {
	err = s.do(ctx, "get", name, func() error {
		stored, ok := s.objects[name]
		if !ok {
			return object.ErrNotFound
		}
		data = slices.Clone(stored)
		return nil
	})
	return data, err
}

// Delete implements object.Store.
func (s *Store) Delete(ctx context.Context, name string) error {
	return s.do(ctx, "delete", name, func() error {
		s.size -= s.sizeOf(name)
		delete(s.objects, name)
		return nil
	})
}

// List implements object.Store.
func (s *Store) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if err := cmp.Or(object.CheckPrefix(prefix), ctx.Err()); err != nil {
			yield("", fmt.Errorf("list objects: %w", err))
			return
		}
		s.mu.Lock()
		names := slices.Sorted(maps.Keys(s.objects))
		s.mu.Unlock()
		for _, name := range names {
			if strings.HasPrefix(name, prefix) && !yield(name, nil) {
				return
			}
		}
	}
}

func (s *Store) do(ctx context.Context, op, name string, locked func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := cmp.Or(object.CheckName(name), ctx.Err())
	if err == nil {
		err = locked()
	}
	if err != nil {
		return fmt.Errorf("%s object %s: %w", op, name, err)
	}
	return nil
}

func (s *Store) sizeOf(name string) int64 {
	if data, ok := s.objects[name]; ok {
		return int64(len(name) + len(data))
	}
	return 0
}
