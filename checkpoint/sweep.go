package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
)

// Scopes returns the number of objects in each scope that has any.
func Scopes(ctx context.Context, store Store) (map[Scope]int, error) {
	counts := map[Scope]int{}
	for name, err := range store.List(ctx, taskPrefix) {
		if err != nil {
			return nil, fmt.Errorf("list checkpoints: %w", err)
		}
		if scope, _, ok := parseName(name); ok {
			counts[scope]++
		}
	}
	return counts, nil
}

// Live is what a scope needs at one instant.
type Live struct {
	// Token is that of the current claim, if any, whose objects all stay.
	Token string
	// Checkpoints may include the empty Ref.
	Checkpoints []Ref
	// Objects are needed besides, as a snapshot's are.
	Objects []string
}

// Sweep deletes the objects of scope that are not live.
//
// Sweep is safe beside Writers and other sweeps. It lists before it asks, so
// every listed object is from a claim that live names, or from one that can
// never commit again. If it cannot read a checkpoint, it deletes nothing.
func Sweep(ctx context.Context, store Store, scope Scope, live func(context.Context) (Live, error)) error {
	if err := sweep(ctx, store, scope, live); err != nil {
		return fmt.Errorf("sweep the checkpoints of %s: %w", scope.ID, err)
	}
	return nil
}

func sweep(ctx context.Context, store Store, scope Scope, live func(context.Context) (Live, error)) error {
	if err := object.CheckTokens(scope.ID, scope.Incarnation); err != nil {
		return err
	}
	names, err := object.List(ctx, store, scope.Prefix())
	if err != nil || len(names) == 0 {
		return err
	}
	for tries := 3; ; tries-- {
		needed, err := live(ctx)
		if err != nil {
			return err
		}
		garbage, err := unneeded(ctx, store, names, needed)
		if errors.Is(err, ErrNotFound) && tries > 1 {
			continue // a commit has replaced the checkpoint since
		} else if err != nil {
			return err
		}
		return object.Delete(ctx, store, garbage)
	}
}

// unneeded returns those of names that are not live.
func unneeded(ctx context.Context, store Store, names []string, live Live) ([]string, error) {
	kept := slices.Sorted(slices.Values(live.Objects))
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, owner, ok := parseName(name)
		_, isKept := slices.BinarySearch(kept, name)
		return !ok || owner == live.Token || isKept
	})
	for _, ref := range live.Checkpoints {
		if len(names) == 0 {
			break
		}
		m, err := loadObjectList(ctx, store, ref)
		if err != nil {
			return nil, err
		}
		needed := m.objects()
		names = slices.DeleteFunc(names, func(name string) bool { return needed[name] })
	}
	return names, nil
}
