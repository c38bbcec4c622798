package jobs

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/jobs/share"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	evictEvery = 250 * time.Millisecond
	// largestEvent is the room for a final event with the largest result.
	largestEvent = schemas.MaxResultBytes + 64<<10
)

// evictor makes room in the stream of events, or that of output. Once it is nine tenths
// full, the owners who hold most lose their oldest. The stream refuses when it is full,
// so a burst that outruns the evictor delays others and erases nothing of theirs.
type evictor struct {
	*Backend
	log *queue.Log
	// holdings are by task, as they were last measured.
	holdings map[string]*holding
	// foreign is how much of that is another ledger's, and so must stay.
	foreign int64
}

// holding is what one task has in the stream.
type holding struct {
	queue.Extent
	id string
	// owner is empty for rejections, and for what no task in the ledger wrote.
	owner    string
	messages uint64
	// settled means that the task had ended, so the figures hold as long as the count does.
	settled bool
}

func (e *evictor) evict(ctx context.Context) error {
	used, size, err := e.Queue.Measure(ctx, e.log.Name)
	if err != nil || size <= 0 || e.excess(used, size) == 0 {
		return err
	}
	if err := e.measure(ctx); err != nil {
		return err
	}
	byOwner, held := map[string][]*holding{}, map[string]int64{}
	mismatched := e.confirmOwnership(ctx) != nil
	e.foreign = 0
	for _, h := range e.holdings {
		if mismatched && h.owner == "" && h.id != schemas.RejectedSubject {
			e.foreign += h.Bytes
			continue
		}
		byOwner[h.owner] = append(byOwner[h.owner], h)
		held[h.owner] += h.Bytes
	}
	for owner, cut := range share.Cuts(held, e.excess(used, size)) {
		e.Log.Info("an owner is over its share, and loses its oldest", "stream", e.log.Name, "owner", owner,
			"holds", schemas.Size(held[owner]).String(), "keeps", schemas.Size(held[owner]-cut).String(), "of", schemas.Size(size).String())
		// The owner's followers are overtaken only if they have yet to read all that it holds.
		freed, err := e.cut(ctx, byOwner[owner], cut, true)
		if err == nil && freed == 0 {
			_, err = e.cut(ctx, byOwner[owner], cut, false)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// excess is how much to evict: nothing up to the limit, and past it a twentieth more, so that it is seldom needed.
func (e *evictor) excess(used, size int64) int64 {
	used, size = used-e.foreign, size-e.foreign
	limit := share.Of(0, size)
	if e.log == e.Queue.EventLog {
		limit = min(limit, max(size-largestEvent, size/2))
	}
	if used <= limit {
		return 0
	}
	return used - limit + size/20
}

// measure brings the holdings up to date.
func (e *evictor) measure(ctx context.Context) error {
	counts, err := e.log.Counts(ctx)
	if err != nil {
		return err
	}
	if e.holdings == nil {
		e.holdings = map[string]*holding{}
	}
	maps.DeleteFunc(e.holdings, func(id string, h *holding) bool { return !h.settled || h.messages != counts[id] })
	changed := slices.DeleteFunc(slices.Collect(maps.Keys(counts)), func(id string) bool { return e.holdings[id] != nil })
	for page := range slices.Chunk(changed, batch) {
		records, err := e.Ledger.Records(ctx, page...)
		err = each(page, err, func(id string) (err error) {
			h := &holding{id: id, messages: counts[id]}
			if r := records[id]; r != nil {
				h.owner, h.settled = r.Owner, r.State.Final()
			}
			if h.Extent, err = e.log.Measure(ctx, id, 0); err == nil {
				e.holdings[id] = h
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// cut evicts an amount from one owner's holdings, oldest first. Each is trimmed
// to a size, and not by one, so servers that evict at once do no more than one would.
func (e *evictor) cut(ctx context.Context, holdings []*holding, amount int64, spareFollowers bool) (freed int64, _ error) {
	slices.SortFunc(holdings, func(a, b *holding) int { return cmp.Compare(a.First, b.First) })
	for _, h := range holdings {
		if freed >= amount {
			break
		}
		before, after, err := e.trim(ctx, h, max(h.Bytes-(amount-freed), 0), spareFollowers)
		if err != nil {
			return freed, err
		}
		freed += max(h.Bytes, before) - after // with what another server has evicted meanwhile
		delete(e.holdings, h.id)
	}
	return freed, nil
}

func (e *evictor) trim(ctx context.Context, h *holding, keep int64, spareFollowers bool) (before, after int64, _ error) {
	records, err := e.Ledger.Records(ctx, h.id)
	r := cmp.Or(records[h.id], &ledger.Record{})
	if err != nil || r.Owner != h.owner { // the id has passed to someone else
		return h.Bytes, h.Bytes, err
	}
	limit := uint64(queue.NoLimit)
	if e.log == e.Queue.OutputLog && r.Owner != "" {
		if limit, err = e.trimLimit(ctx, r, spareFollowers); err != nil {
			return h.Bytes, h.Bytes, err
		}
	}
	return e.log.Trim(ctx, h.id, keep, limit)
}

// trimLimit is the last cursor of a task's output that may be evicted.
func (e *evictor) trimLimit(ctx context.Context, r *ledger.Record, spareFollowers bool) (uint64, error) {
	last, err := e.Queue.LastOutput(ctx, r)
	limit := cmp.Or(last.Cursor, queue.NoLimit)
	if last.Offset > r.OutputEnd(len(r.Attempts)) {
		limit-- // until the ledger knows how much there was, only the last piece can tell a reader
	}
	if err != nil || !spareFollowers {
		return limit, err
	}
	slowest, err := e.slowestReader(ctx, r)
	return min(limit, slowest), err
}
