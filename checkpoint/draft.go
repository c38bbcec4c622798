package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Draft is a stored checkpoint that the ledger has yet to take or refuse.
//
// If the ledger's answer is unknown, call neither method: Sweep settles it once
// the claim has ended. Nor is either called for a task's final files. Those
// share objects with the last checkpoint, and can be read until a later one is
// committed.
type Draft struct {
	// Ref names the files.
	Ref Ref
	// Changed is false if the files are the same as at the last checkpoint.
	// Ref is then that checkpoint's, and nothing was stored.
	Changed bool

	writer           *Writer
	parent, manifest *manifest
	scan             uint64
	fresh            []string
	state            draftState
}

type draftState int

const (
	undecided draftState = iota
	staged
	committed
	discarded
)

// Committed makes d the parent of the next checkpoint, and deletes the objects
// that only the old parent needed. A failure to delete does not undo that, and
// the next call tries again.
func (d *Draft) Committed(ctx context.Context) error {
	w := d.writer
	switch {
	case d.state == committed:
	case d.state == discarded:
		return errors.New("commit checkpoint: it was discarded")
	case w.parent != d.parent:
		return errors.New("commit checkpoint: another was committed after it was saved")
	case d.Changed:
		w.advance(d, d.manifest)
	}
	d.state = committed
	return w.collect(ctx)
}

// Stage makes d the parent of the next checkpoint without committing it, so that
// the next need not store d's blocks again. The ledger's checkpoint stays whole.
func (d *Draft) Stage(ctx context.Context) error {
	w := d.writer
	if d.state != undecided || w.parent != d.parent {
		return errors.New("stage checkpoint: it is not the newest draft")
	}
	d.state = staged
	w.advance(d, w.committed)
	return w.collect(ctx)
}

// advance makes d the parent, and notes as garbage what neither it nor committed needs.
func (w *Writer) advance(d *Draft, committed *manifest) {
	before, needed := objectsOf(w.parent, w.committed), objectsOf(d.manifest, committed)
	for name := range before {
		if !needed[name] {
			w.garbage = append(w.garbage, name)
		}
	}
	w.committed, w.parent, w.scan = committed, d.manifest, d.scan
}

func objectsOf(manifests ...*manifest) map[string]bool {
	names := map[string]bool{}
	for _, m := range slices.Compact(manifests) {
		maps.Copy(names, m.objects())
	}
	return names
}

// Discard deletes the objects that d added. The ledger must surely have refused it.
func (d *Draft) Discard(ctx context.Context) error {
	switch d.state {
	case staged, committed:
		return errors.New("discard checkpoint: it was committed or staged")
	case undecided:
		d.state = discarded
		d.writer.garbage = append(d.writer.garbage, d.fresh...)
	}
	return d.writer.collect(ctx)
}

func (w *Writer) collect(ctx context.Context) error {
	if err := deleteAll(ctx, w.store, w.garbage); err != nil {
		return fmt.Errorf("delete unused objects: %w", err)
	}
	w.garbage = nil
	return nil
}
