package jobs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
)

// A sweep deletes what the ledger does not know. That is only right if the ledger
// is the one that the data was written for. So each ledger leaves a marker, named
// ledger.ID.GENERATION, in NATS and in the bucket, and nothing is swept or expired
// while either holds the marker of another.
const (
	identityStream = "REKINDLE_IDENTITY"
	markerPrefix   = "ledger."
	// markEvery bounds how much a copy of the ledger can lack and still be taken for it, after a crash.
	markEvery = 5 * time.Second
)

var markerPattern = regexp.MustCompile(`^ledger\.([a-z2-7]{20}|unknown)\.(\d{1,18})$`)

// unknownLedger marks data that was there before any marker, and that this ledger knows nothing of.
var unknownLedger = ledger.Identity{ID: "unknown"}

// label is how an operator names a ledger.
func label(i ledger.Identity) string { return fmt.Sprintf("%s.%d", i.ID, i.Generation) }

// CheckLedgerLabel returns an error unless the text could name a ledger in [Upkeep.Forget].
func CheckLedgerLabel(text string) error {
	if !markerPattern.MatchString(markerPrefix + text) {
		return fmt.Errorf("%q names no ledger: copy the value from the server's log", text)
	}
	return nil
}

// markedStore is a store that ledgers leave their markers in.
type markedStore struct {
	markers checkpoint.Store
	// contents are consulted when it has no marker yet.
	contents []inspector
}

type inspector = func(context.Context) (evidence, error)

// ownership is what a daemon last found out about which ledgers use the stores.
type ownership struct {
	self ledger.Identity
	// others are the labels of the other ledgers that have marked them.
	others []string
}

// errOtherLedger means that nothing may be deleted just because the ledger does not know it.
var errOtherLedger = errors.New("the stores hold data of another ledger")

// confirmOwnership follows each answer of the ledger that leads to a deletion, since Redis may be replaced at any time.
func (b *Backend) confirmOwnership(ctx context.Context) error {
	found := b.ownership.Load()
	if len(found.others) > 0 {
		return errOtherLedger
	}
	return b.Ledger.CheckIdentity(ctx, found.self)
}

// checkIdentity marks the stores as the ledger's, and notes which others have marked them.
// It first removes the markers whose labels are in forget.
func (b *Backend) checkIdentity(ctx context.Context, forget []string) error {
	b.marking.Lock()
	defer b.marking.Unlock()
	var self ledger.Identity
	var others []string
	for _, store := range b.marked {
		// The markers are read first, since another server may raise the generation meanwhile.
		markers, err := store.read(ctx)
		if err == nil {
			self, err = b.Ledger.Identity(ctx)
		}
		if err == nil {
			markers, err = store.join(ctx, self, markers)
		}
		if err != nil {
			return fmt.Errorf("check whose the stores are: %w", err)
		}
		for _, marker := range markers {
			switch {
			case self.IsOrFollows(marker):
			case !slices.Contains(forget, label(marker)):
				others = append(others, label(marker))
			default:
				b.Log.Warn("forgetting another ledger; what it left will be deleted", "ledger", label(marker))
				if err := store.markers.Delete(ctx, markerPrefix+label(marker)); err != nil {
					return err
				}
			}
		}
	}
	slices.Sort(others)
	if b.ownership.Store(&ownership{self, slices.Compact(others)}); len(others) > 0 {
		b.Log.Error("NATS or the bucket holds data of another Redis, or of a newer state of this one, so nothing is swept or expired. " +
			"Correct --redis-url or --chunks-url, or restore Redis. If that data is of no more use, delete it by starting a server with --forget-ledger " +
			strings.Join(b.OtherLedgers(), ","))
	}
	return nil
}

// OtherLedgers names the other ledgers that had marked the stores at the last check.
func (b *Backend) OtherLedgers() []string { return b.ownership.Load().others }

// renewMarkers moves the ledger and its markers on a generation, so that no older copy of it is taken for it.
func (b *Backend) renewMarkers(ctx context.Context, stores ...markedStore) error {
	b.marking.Lock()
	defer b.marking.Unlock()
	if err := b.confirmOwnership(ctx); err != nil {
		return err
	}
	next, err := b.Ledger.NextGeneration(ctx, b.ownership.Load().self)
	if err != nil {
		return err
	}
	b.ownership.Store(&ownership{self: next})
	for _, store := range stores {
		if err := store.renew(ctx, next); err != nil {
			return err
		}
	}
	return nil
}

// keepMarked renews the marker in NATS, which is enough to expose an older copy, and notices when Redis has been replaced.
func (b *Backend) keepMarked(ctx context.Context) error {
	err := b.renewMarkers(ctx, b.marked[0])
	if errors.Is(err, ledger.ErrReplaced) {
		err = b.checkIdentity(ctx, nil)
	}
	if errors.Is(err, errOtherLedger) { // which each sweep reports
		return nil
	}
	return err
}

func (s markedStore) read(ctx context.Context) (markers []ledger.Identity, _ error) {
	for name, err := range s.markers.List(ctx, markerPrefix) {
		if err != nil {
			return nil, err
		}
		if parts := markerPattern.FindStringSubmatch(name); parts != nil {
			generation, _ := strconv.ParseInt(parts[2], 10, 64) // the pattern has checked it
			markers = append(markers, ledger.Identity{ID: parts[1], Generation: generation})
		}
	}
	return markers, nil
}

// join adds the ledger's marker to those that were read, unless it is among them.
func (s markedStore) join(ctx context.Context, self ledger.Identity, markers []ledger.Identity) ([]ledger.Identity, error) {
	if len(markers) == 0 {
		ours, err := s.ours(ctx)
		if err == nil && !ours {
			markers, err = append(markers, unknownLedger), s.put(ctx, unknownLedger)
		}
		if err != nil {
			return nil, err
		}
	}
	if slices.ContainsFunc(markers, self.IsOrFollows) {
		return markers, nil
	}
	return markers, s.put(ctx, self)
}

// ours reports whether the store is empty, or holds something that the ledger refers to.
func (s markedStore) ours(ctx context.Context) (bool, error) {
	empty := true
	for _, examine := range s.contents {
		e, err := examine(ctx)
		if err != nil || e.known {
			return e.known, err
		}
		empty = empty && !e.found
	}
	return empty, nil
}

func (s markedStore) renew(ctx context.Context, next ledger.Identity) error {
	markers, err := s.read(ctx)
	if err == nil {
		err = s.markers.Put(ctx, markerPrefix+label(next), nil)
	}
	for _, marker := range markers {
		if err == nil && marker != next && next.IsOrFollows(marker) {
			err = s.markers.Delete(ctx, markerPrefix+label(marker))
		}
	}
	return ignoreFull(err)
}

func (s markedStore) put(ctx context.Context, marker ledger.Identity) error {
	return ignoreFull(s.markers.Put(ctx, markerPrefix+label(marker), nil))
}

// ignoreFull lets a full store be swept. The next check writes the marker.
func ignoreFull(err error) error {
	if errors.Is(err, checkpoint.ErrFull) {
		return nil
	}
	return err
}

// evidence is what the data in a store says about which ledger it belongs to.
type evidence struct {
	// found means that there is data, and known that the ledger refers to some of it.
	found, known bool
}

func (b *Backend) historyEvidence(ctx context.Context) (evidence, error) {
	ids, err := b.Queue.Histories(ctx)
	for page := range slices.Chunk(slices.Collect(maps.Keys(ids)), batchSize) {
		if records, err := b.Ledger.Records(ctx, page...); err != nil || len(records) > 0 {
			return evidence{found: true, known: true}, err
		}
	}
	return evidence{found: len(ids) > 0}, err
}

func (b *Backend) chunkEvidence(ctx context.Context) (evidence, error) {
	scopes, err := checkpoint.Scopes(ctx, b.Chunks)
	if err != nil {
		return evidence{}, err
	}
	for scope := range scopes {
		if holders, err := b.Ledger.Holders(ctx, scope); err != nil || len(holders) > 0 {
			return evidence{found: true, known: true}, err
		}
	}
	blobs, err := checkpoint.Blobs(ctx, b.Chunks)
	for _, blob := range blobs {
		if used, err := b.Ledger.UsesBlob(ctx, blob.Owner, blob.Digest); err != nil || used {
			return evidence{found: true, known: true}, err
		}
	}
	return evidence{found: len(scopes)+len(blobs) > 0}, err
}
