package checkpoint

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
)

// A blob is these objects:
//
//	p.OWNER.UPLOAD.N              the parts of one upload
//	b.OWNER.HEX.head.UPLOAD       that upload is a whole copy of the blob
//	b.OWNER.HEX.used.TIME         the blob was wanted at that time
//	b.OWNER.HEX.doom.UPLOAD.TIME  a sweep is about to delete that copy
//
// A store has no transactions, so TouchBlob and SweepBlobs each write their marker
// and then look for the other's. At least one of them sees it, and gives way.
const (
	partPrefix = "p."
	blobPrefix = "b."

	headMarker   = "head"
	usedMarker   = "used"
	deleteMarker = "doom"
)

const timeIDSyntax = `\d{19}-` + object.NonceSyntax

var (
	partPattern   = regexp.MustCompile(`^p\.([^.]+)\.(` + timeIDSyntax + `)\.\d+$`)
	markerPattern = regexp.MustCompile(`^b\.([^.]+)\.([0-9a-f]{64})\.((?:head|used|doom\.` + timeIDSyntax + `)\.` + timeIDSyntax + `)$`)
)

// timeID is a unique token that sorts by the time at which it was made.
type timeID string

func newTimeID() timeID { return timeIDAt(time.Now()) + timeID("-"+object.Nonce()) }

func timeIDAt(t time.Time) timeID { return timeID(fmt.Sprintf("%019d", t.UnixNano())) }

func partsPrefix(owner string, upload timeID) string {
	return partPrefix + owner + "." + string(upload) + "."
}

func partName(prefix string, i int) string { return prefix + strconv.Itoa(i) }

type blob struct {
	store      Store
	owner, hex string
}

var digestPattern = regexp.MustCompile(`^sha256:([0-9a-f]{64})$`)

func parseBlob(store Store, owner, digest string) (blob, error) {
	match := digestPattern.FindStringSubmatch(digest)
	if match == nil {
		return blob{}, fmt.Errorf("%w: a digest is sha256: and 64 lower-case hex digits", ErrNotFound)
	}
	return blob{store, owner, match[1]}, object.CheckTokens(owner)
}

func (b blob) digest() string { return "sha256:" + b.hex }

func (b blob) prefix() string { return blobPrefix + b.owner + "." + b.hex + "." }

func (b blob) name(kind string, id timeID) string { return b.prefix() + kind + "." + string(id) }

func (b blob) names(kind string, ids []timeID) []string {
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i] = b.name(kind, id)
	}
	return names
}

// putMarker stores an empty object.
func (b blob) putMarker(ctx context.Context, name string) error { return b.store.Put(ctx, name, nil) }

// markers holds what follows the kind in the name of each of a blob's markers.
type markers struct{ heads, uses, deletes []timeID }

func (b blob) markers(ctx context.Context) (markers, error) {
	names, err := object.List(ctx, b.store, b.prefix())
	var m markers
	for _, name := range names {
		if markerPattern.MatchString(name) {
			m.add(strings.TrimPrefix(name, b.prefix()))
		}
	}
	return m, err
}

func (m *markers) add(marker string) {
	switch kind, rest, _ := strings.Cut(marker, "."); kind {
	case headMarker:
		m.heads = append(m.heads, timeID(rest))
	case usedMarker:
		m.uses = append(m.uses, timeID(rest))
	case deleteMarker:
		m.deletes = append(m.deletes, timeID(rest))
	}
}

func splitDelete(del timeID) (upload, when timeID) {
	u, w, _ := strings.Cut(string(del), ".")
	return timeID(u), timeID(w)
}

// safeCopies returns the whole uploads that no sweep is about to delete.
func (m markers) safeCopies() []timeID {
	return slices.DeleteFunc(slices.Clone(m.heads), func(head timeID) bool {
		return slices.ContainsFunc(m.deletes, func(del timeID) bool {
			upload, _ := splitDelete(del)
			return upload == head
		})
	})
}

// TouchBlob marks one of owner's blobs as wanted now, or returns ErrNotFound.
// If it succeeds, not even a sweep that is under way deletes the blob.
func TouchBlob(ctx context.Context, store Store, owner, digest string) error {
	b, err := parseBlob(store, owner, digest)
	if err == nil {
		err = b.touch(ctx)
	}
	if err != nil {
		return fmt.Errorf("blob %.80s: %w", digest, err)
	}
	return nil
}

func (b blob) touch(ctx context.Context) error {
	if _, err := b.safeMarkers(ctx); err != nil {
		return err // and a blob that does not exist gets no marker
	}
	now := newTimeID()
	if err := b.putMarker(ctx, b.name(usedMarker, now)); err != nil {
		return err
	}
	m, err := b.safeMarkers(ctx)
	if err != nil {
		return err
	}
	older := slices.DeleteFunc(m.uses, func(id timeID) bool { return id >= now })
	return object.Delete(ctx, b.store, b.names(usedMarker, older))
}

// safeMarkers is markers, but ErrNotFound unless b has a safe copy.
func (b blob) safeMarkers(ctx context.Context) (markers, error) {
	m, err := b.markers(ctx)
	if err == nil && len(m.safeCopies()) == 0 {
		err = ErrNotFound
	}
	return m, err
}
