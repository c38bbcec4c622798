package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// SweepBlobs deletes the blobs that were neither stored nor touched within
// olderThan and that used does not claim, and the parts of uploads that began
// before then and never finished. olderThan must be longer than an upload takes.
func SweepBlobs(ctx context.Context, store Store, olderThan time.Duration, used func(ctx context.Context, owner, digest string) (bool, error)) error {
	cutoff := stampAt(time.Now().Add(-olderThan))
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

func listBlobs(ctx context.Context, store Store, prefix string) (map[blobKey]*marks, error) {
	names, err := listAll(ctx, store, prefix)
	blobs := map[blobKey]*marks{}
	for _, name := range names {
		if parts := markPattern.FindStringSubmatch(name); parts != nil {
			key := blobKey{parts[1], parts[2]}
			if blobs[key] == nil {
				blobs[key] = &marks{}
			}
			blobs[key].add(parts[3])
		}
	}
	return blobs, err
}

// sweep deletes the marks of b if it has expired. Its parts are then those of an unfinished upload.
func (b blob) sweep(ctx context.Context, m marks, cutoff stamp, used func(context.Context, string, string) (bool, error)) error {
	abandoned := slices.DeleteFunc(m.dooms, func(doom stamp) bool {
		_, when := splitDoom(doom)
		return when >= cutoff
	})
	if err := deleteAll(ctx, b.store, b.names(markDoom, abandoned)); err != nil {
		return err
	}
	if slices.ContainsFunc(slices.Concat(m.heads, m.uses), func(s stamp) bool { return s >= cutoff }) {
		return nil
	}
	if inUse, err := used(ctx, b.owner, b.digest()); err != nil || inUse {
		return err
	}
	var dooms []string
	for _, head := range m.heads {
		dooms = append(dooms, b.name(markDoom, head+"."+newStamp()))
	}
	return errors.Join(b.expire(ctx, m, dooms), deleteAll(ctx, b.store, dooms))
}

// expire deletes the marks in m, unless b has been touched since they were listed.
func (b blob) expire(ctx context.Context, m marks, dooms []string) error {
	for _, doom := range dooms {
		// A full store must be able to drain. It takes no touch's mark either.
		if err := b.putMark(ctx, doom); err != nil && !errors.Is(err, ErrFull) {
			return err
		}
	}
	now, err := b.marks(ctx)
	if err != nil || slices.ContainsFunc(now.uses, func(s stamp) bool { return !slices.Contains(m.uses, s) }) {
		return err
	}
	return deleteAll(ctx, b.store, slices.Concat(b.names(markHead, m.heads), b.names(markUsed, m.uses)))
}

// sweepParts deletes the parts of old uploads that have no head.
func sweepParts(ctx context.Context, store Store, cutoff stamp) error {
	names, err := listAll(ctx, store, partPrefix)
	if err != nil {
		return err
	}
	owners := map[string]map[stamp][]string{}
	for _, name := range names {
		if parts := partPattern.FindStringSubmatch(name); parts != nil && stamp(parts[2]) < cutoff {
			owner, upload := parts[1], stamp(parts[2])
			if owners[owner] == nil {
				owners[owner] = map[stamp][]string{}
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

func deleteHeadless(ctx context.Context, store Store, owner string, uploads map[stamp][]string) error {
	blobs, err := listBlobs(ctx, store, blobPrefix+owner+".")
	if err != nil {
		return err
	}
	for _, m := range blobs {
		for _, head := range m.heads {
			delete(uploads, head)
		}
	}
	return deleteAll(ctx, store, slices.Concat(slices.Collect(maps.Values(uploads))...))
}
