package checkpoint

import (
	"context"
	"fmt"
	"slices"

	"github.com/rekindle-vm/rekindle/checkpoint/pack"
)

// A task that is given another's files would store them again with its own. Instead its
// checkpoints borrow: they name the packs that hold those blocks already, in the lender's scope.

// maxLent bounds a Writer's memory, at as many blocks as one checkpoint can have.
const maxLent = maxListWeight / extentWeight

// Lenders returns the scopes that a Writer must hold to borrow the file or folder at name,
// beginning with the checkpoint's own. It returns none if that is too small to be worth it.
func (v *View) Lenders(name string) []Scope {
	top, err := v.resolve("lend", name)
	if err != nil {
		return nil
	}
	wanted := map[pack.Block]bool{}
	for _, f := range slices.Concat([]*file{top}, v.below(top)) {
		for _, x := range v.inode(f).extents {
			wanted[x.Block] = true
		}
	}
	own, _, _ := parseName(string(v.ref))
	lenders, worthwhile := []Scope{own}, false
	for _, p := range v.packs {
		if !p.WorthKeeping(wanted) {
			continue
		}
		worthwhile = true
		if scope, _, _ := parseName(p.Object(v.prefix)); !slices.Contains(lenders, scope) {
			lenders = append(lenders, scope)
		}
	}
	if !worthwhile {
		return nil
	}
	return lenders
}

// Borrow lets later checkpoints use the packs of ref that are in the held scopes. Nothing
// of those scopes may be deleted while the Writer is in use, nor later what its checkpoints name.
func (w *Writer) Borrow(ctx context.Context, ref Ref, held []Scope) error {
	m, err := loadObjectList(ctx, w.store, ref)
	if err != nil {
		return fmt.Errorf("borrow files: %w", err)
	}
	if w.lent == nil {
		w.lent = map[pack.Block]*pack.Pack{}
	}
	for _, p := range m.packs {
		if scope, _, _ := parseName(p.Object(m.prefix)); !slices.Contains(held, scope) || len(w.lent) >= maxLent {
			continue
		}
		p = p.Lend(m.prefix)
		for _, b := range p.Blocks {
			w.lent[b] = p
		}
	}
	return nil
}
