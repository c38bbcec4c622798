package checkpoint

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A blob is these objects:
//
//	p.OWNER.UPLOAD.N              the parts of one upload
//	b.OWNER.HEX.head.UPLOAD       that upload is a whole copy of the blob
//	b.OWNER.HEX.used.STAMP        the blob was wanted at that time
//	b.OWNER.HEX.doom.UPLOAD.STAMP a sweep is about to delete that copy
//
// A store has no transactions, so a touch and a sweep each write their mark and
// then look for the other's. At least one of them sees it, and gives way.
const (
	partPrefix = "p."
	blobPrefix = "b."

	markHead = "head"
	markUsed = "used"
	markDoom = "doom"
)

const stampSyntax = `\d{19}-` + nonceSyntax

var (
	partPattern = regexp.MustCompile(`^p\.([^.]+)\.(` + stampSyntax + `)\.\d+$`)
	markPattern = regexp.MustCompile(`^b\.([^.]+)\.([0-9a-f]{64})\.((?:head|used|doom\.` + stampSyntax + `)\.` + stampSyntax + `)$`)
)

// stamp is a unique token that sorts by the time at which it was made.
type stamp string

func newStamp() stamp { return stampAt(time.Now()) + stamp("-"+nonce()) }

func stampAt(t time.Time) stamp { return stamp(fmt.Sprintf("%019d", t.UnixNano())) }

func partsPrefix(owner string, upload stamp) string {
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
	return blob{store, owner, match[1]}, checkTokens(owner)
}

func (b blob) digest() string { return "sha256:" + b.hex }

func (b blob) prefix() string { return blobPrefix + b.owner + "." + b.hex + "." }

func (b blob) name(mark string, s stamp) string { return b.prefix() + mark + "." + string(s) }

func (b blob) names(mark string, stamps []stamp) []string {
	names := make([]string, len(stamps))
	for i, s := range stamps {
		names[i] = b.name(mark, s)
	}
	return names
}

// putMark stores a mark whose name says it all.
func (b blob) putMark(ctx context.Context, name string) error { return b.store.Put(ctx, name, nil) }

// marks holds what follows the kind in the name of each of a blob's marks.
type marks struct{ heads, uses, dooms []stamp }

func (b blob) marks(ctx context.Context) (marks, error) {
	names, err := listAll(ctx, b.store, b.prefix())
	var m marks
	for _, name := range names {
		if markPattern.MatchString(name) {
			m.add(strings.TrimPrefix(name, b.prefix()))
		}
	}
	return m, err
}

func (m *marks) add(mark string) {
	switch kind, rest, _ := strings.Cut(mark, "."); kind {
	case markHead:
		m.heads = append(m.heads, stamp(rest))
	case markUsed:
		m.uses = append(m.uses, stamp(rest))
	case markDoom:
		m.dooms = append(m.dooms, stamp(rest))
	}
}

func splitDoom(doom stamp) (upload, when stamp) {
	u, w, _ := strings.Cut(string(doom), ".")
	return stamp(u), stamp(w)
}

// safeCopies returns the whole uploads that no sweep has picked.
func (m marks) safeCopies() []stamp {
	return slices.DeleteFunc(slices.Clone(m.heads), func(head stamp) bool {
		return slices.ContainsFunc(m.dooms, func(doom stamp) bool {
			upload, _ := splitDoom(doom)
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
	if _, err := b.safeMarks(ctx); err != nil {
		return err // and a blob that does not exist gets no mark
	}
	now := newStamp()
	if err := b.putMark(ctx, b.name(markUsed, now)); err != nil {
		return err
	}
	m, err := b.safeMarks(ctx)
	if err != nil {
		return err
	}
	older := slices.DeleteFunc(m.uses, func(s stamp) bool { return s >= now })
	return deleteAll(ctx, b.store, b.names(markUsed, older))
}

// safeMarks is marks, but ErrNotFound unless b has a safe copy.
func (b blob) safeMarks(ctx context.Context) (marks, error) {
	m, err := b.marks(ctx)
	if err == nil && len(m.safeCopies()) == 0 {
		err = ErrNotFound
	}
	return m, err
}
