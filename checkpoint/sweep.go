package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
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

// Live is what one holder of a scope needs at one instant. A sandbox and its forks hold the same scope.
type Live struct {
	// Token is the one that a running attempt names its new objects after. Those all stay.
	Token string
	// Checkpoints may include the empty Ref.
	Checkpoints []Ref
	// Objects are needed besides, as a snapshot's are.
	Objects []string
}

// Holders says what each holder of a scope needs, by any name that lasts.
type Holders func(context.Context) (map[string]Live, error)

// Sweep deletes the objects of scope that no holder needs.
//
// Sweep is safe beside Writers and other sweeps. It lists before it asks, so
// every listed object is from a claim that a holder names, or from one that can
// never commit again. If it cannot read a checkpoint, it deletes nothing.
func Sweep(ctx context.Context, store Store, scope Scope, holders Holders) error {
	if err := sweep(ctx, store, scope, holders); err != nil {
		return fmt.Errorf("sweep the checkpoints of %s: %w", scope.ID, err)
	}
	return nil
}

func sweep(ctx context.Context, store Store, scope Scope, holders Holders) error {
	if err := object.CheckTokens(scope.ID, scope.Incarnation); err != nil {
		return err
	}
	names, err := object.List(ctx, store, scope.Prefix())
	if err != nil || len(names) == 0 {
		return err
	}
	g := newGarbage(store, names)
	// A holder is asked again only if a commit has replaced its checkpoint, or busy forks would never all stand still.
	settled := map[string]bool{}
	for range 5 {
		var needs map[string]Live
		if needs, err = holders(ctx); err != nil {
			return err
		}
		for holder, live := range needs {
			if settled[holder] {
				continue
			}
			switch spareErr := g.spare(ctx, live); {
			case spareErr == nil:
				settled[holder] = true
			case errors.Is(spareErr, ErrNotFound):
				err = spareErr
			default:
				return spareErr
			}
		}
		if err == nil {
			return object.Delete(ctx, store, slices.Collect(maps.Keys(g.names)))
		}
	}
	return err
}

// garbage is the listed objects that no holder has claimed yet.
type garbage struct {
	store   Store
	names   map[string]bool
	byToken map[string][]string
	spared  map[Ref]bool
}

func newGarbage(store Store, names []string) *garbage {
	g := &garbage{store: store, names: map[string]bool{}, byToken: map[string][]string{}, spared: map[Ref]bool{}}
	for _, name := range names {
		if _, token, ok := parseName(name); ok {
			g.names[name], g.byToken[token] = true, append(g.byToken[token], name)
		}
	}
	return g
}

func (g *garbage) spare(ctx context.Context, live Live) error {
	for _, name := range slices.Concat(live.Objects, g.byToken[live.Token]) {
		delete(g.names, name)
	}
	for _, ref := range live.Checkpoints {
		if len(g.names) == 0 || g.spared[ref] {
			continue
		}
		m, err := loadObjectList(ctx, g.store, ref)
		if err != nil {
			return err
		}
		for name := range m.objects() {
			delete(g.names, name)
		}
		g.spared[ref] = true
	}
	return nil
}
