package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
)

// SweepBlobs deletes the blobs that were neither stored nor touched within
// olderThan and that used does not claim, and the parts of uploads that began
// before then and never finished. olderThan must be longer than an upload takes.
func SweepBlobs(ctx context.Context, store Store, olderThan time.Duration, used func(ctx context.Context, owner, digest string) (bool, error)) error {
	cutoff := timeIDAt(time.Now().Add(-olderThan))
	blobs, err := listBlobs(ctx, store, blobPrefix)
	if err != nil {
		return fmt.Errorf("sweep blobs: %w", err)
	}
	for key, m := range blobs {
		b := blob{store, key.owner, key.hex}
		if err := b.sweep(ctx, *m, cutoff, used); err != nil {
			return fmt.Errorf("sweep blob %s: %w", b.digest(), err)
		}
	}
	if err := sweepParts(ctx, store, cutoff); err != nil {
		return fmt.Errorf("sweep uploads: %w", err)
	}
	return nil
}

// Blob names one owner's upload.
type Blob struct{ Owner, Digest string }

// Blobs lists the blobs of all owners.
func Blobs(ctx context.Context, store Store) (blobs []Blob, _ error) {
	found, err := listBlobs(ctx, store, blobPrefix)
	for key := range found {
		blobs = append(blobs, Blob{key.owner, blob{hex: key.hex}.digest()})
	}
	return blobs, err
}

type blobKey struct{ owner, hex string }

func listBlobs(ctx context.Context, store Store, prefix string) (map[blobKey]*markers, error) {
	names, err := object.List(ctx, store, prefix)
	blobs := map[blobKey]*markers{}
	for _, name := range names {
		if parts := markerPattern.FindStringSubmatch(name); parts != nil {
			key := blobKey{parts[1], parts[2]}
			if blobs[key] == nil {
				blobs[key] = &markers{}
			}
			blobs[key].add(parts[3])
		}
	}
	return blobs, err
}

// sweep deletes the markers of b if it has expired. Its parts are then those of an unfinished upload.
func (b blob) sweep(ctx context.Context, m markers, cutoff timeID, used func(context.Context, string, string) (bool, error)) error {
	abandoned := slices.DeleteFunc(m.deletes, func(del timeID) bool {
		_, when := splitDelete(del)
		return when >= cutoff
	})
	if err := object.Delete(ctx, b.store, b.names(deleteMarker, abandoned)); err != nil {
		return err
	}
	if slices.ContainsFunc(slices.Concat(m.heads, m.uses), func(id timeID) bool { return id >= cutoff }) {
		return nil
	}
	if inUse, err := used(ctx, b.owner, b.digest()); err != nil || inUse {
		return err
	}
	var deletes []string
	for _, head := range m.heads {
		deletes = append(deletes, b.name(deleteMarker, head+"."+newTimeID()))
	}
	return errors.Join(b.expire(ctx, m, deletes), object.Delete(ctx, b.store, deletes))
}

// expire deletes the markers in m, unless b has been touched since they were listed.
func (b blob) expire(ctx context.Context, m markers, deletes []string) error {
	for _, del := range deletes {
		// A full store must still be swept. That is safe, since TouchBlob cannot write its marker either.
		if err := b.putMarker(ctx, del); err != nil && !errors.Is(err, ErrFull) {
			return err
		}
	}
	now, err := b.markers(ctx)
	if err != nil || slices.ContainsFunc(now.uses, func(id timeID) bool { return !slices.Contains(m.uses, id) }) {
		return err
	}
	return object.Delete(ctx, b.store, slices.Concat(b.names(headMarker, m.heads), b.names(usedMarker, m.uses)))
}

// sweepParts deletes the parts of old uploads that have no head.
func sweepParts(ctx context.Context, store Store, cutoff timeID) error {
	names, err := object.List(ctx, store, partPrefix)
	if err != nil {
		return err
	}
	owners := map[string]map[timeID][]string{}
	for _, name := range names {
		if parts := partPattern.FindStringSubmatch(name); parts != nil && timeID(parts[2]) < cutoff {
			owner, upload := parts[1], timeID(parts[2])
			if owners[owner] == nil {
				owners[owner] = map[timeID][]string{}
			}
			owners[owner][upload] = append(owners[owner][upload], name)
		}
	}
	for owner, uploads := range owners {
		if err := deleteHeadless(ctx, store, owner, uploads); err != nil {
			return err
		}
	}
	return nil
}

func deleteHeadless(ctx context.Context, store Store, owner string, uploads map[timeID][]string) error {
	blobs, err := listBlobs(ctx, store, blobPrefix+owner+".")
	if err != nil {
		return err
	}
	for _, m := range blobs {
		for _, head := range m.heads {
			delete(uploads, head)
		}
	}
	return object.Delete(ctx, store, slices.Concat(slices.Collect(maps.Values(uploads))...))
}
