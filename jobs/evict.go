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
	// pinned is what could not be evicted then.
	pinned int64
	// overtaking means that readers were so far behind then that they could not be spared.
	overtaking bool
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
	// pinned is how many of the bytes must stay: a reader has yet to get them, or they are another ledger's.
	pinned int64
}

func (e *evictor) evict(ctx context.Context) error {
	used, size, err := e.Queue.Measure(ctx, e.log.Name)
	if err != nil || size <= 0 || e.excess(used, size) == 0 {
		return err
	}
	if err := e.measure(ctx); err != nil {
		return err
	}
	if err := e.pin(ctx, size); err != nil {
		return err
	}
	byOwner, held := map[string][]*holding{}, map[string]int64{}
	for _, h := range e.holdings {
		byOwner[h.owner] = append(byOwner[h.owner], h)
		held[h.owner] += h.Bytes - h.pinned
	}
	for owner, cut := range share.Cuts(held, e.excess(used, size)) {
		e.Log.Info("an owner is over its share, and loses its oldest", "stream", e.log.Name, "owner", owner,
			"holds", schemas.Size(held[owner]).String(), "keeps", schemas.Size(held[owner]-cut).String(), "of", schemas.Size(size).String())
		if err := e.cut(ctx, byOwner[owner], cut); err != nil {
			return err
		}
	}
	return nil
}

// excess is how much to evict: nothing up to the limit, and past it a twentieth more, so that it is seldom needed.
func (e *evictor) excess(used, size int64) int64 {
	used, size = used-e.pinned, size-e.pinned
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
				h.owner, h.settled = r.Owner, r.State.Final() && !awaitsReader(r)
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

// pin works out what must stay. If readers alone would keep the stream full, they are overtaken.
func (e *evictor) pin(ctx context.Context, size int64) error {
	unread, err := e.unread(ctx)
	if err != nil {
		return err
	}
	var total int64
	for _, bytes := range unread {
		total += bytes
	}
	if e.overtaking = total > share.Of(0, size); e.overtaking {
		clear(unread)
	}
	e.pinned = 0
	for id, h := range e.holdings {
		if h.pinned = min(unread[id], h.Bytes); h.owner == "" && id != schemas.RejectedSubject && len(e.OtherLedgers()) > 0 {
			h.pinned = h.Bytes
		}
		e.pinned += h.pinned
	}
	return nil
}

// unread returns how much of each task's output its slowest reader has yet to get.
func (e *evictor) unread(ctx context.Context) (map[string]int64, error) {
	if e.log != e.Queue.OutputLog {
		return nil, nil
	}
	ids, err := e.Ledger.BeingRead(ctx)
	if err != nil {
		return nil, err
	}
	for id, h := range e.holdings {
		if !h.settled && h.owner != "" {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	unread := map[string]int64{}
	for page := range slices.Chunk(slices.Compact(ids), batch) {
		records, err := e.Ledger.Records(ctx, page...)
		for id, r := range records {
			if err == nil {
				unread[id], _, err = e.unreadOutput(ctx, r)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return unread, nil
}

// cut evicts an amount from one owner's holdings, oldest first. Each is trimmed
// to a size, and not by one, so servers that evict at once do no more than one would.
func (e *evictor) cut(ctx context.Context, holdings []*holding, amount int64) error {
	slices.SortFunc(holdings, func(a, b *holding) int { return cmp.Compare(a.First, b.First) })
	for _, h := range holdings {
		if amount <= 0 {
			break
		}
		if h.Bytes == h.pinned {
			continue
		}
		left, err := e.trim(ctx, h, max(h.Bytes-amount, h.pinned))
		if err != nil {
			return err
		}
		amount -= max(h.Bytes-left, 0)
		delete(e.holdings, h.id)
	}
	return nil
}

func (e *evictor) trim(ctx context.Context, h *holding, keep int64) (left int64, _ error) {
	records, err := e.Ledger.Records(ctx, h.id)
	r := cmp.Or(records[h.id], &ledger.Record{})
	if err != nil || r.Owner != h.owner { // the id has passed to someone else
		return h.Bytes, err
	}
	limit := uint64(queue.NoLimit)
	if e.log == e.Queue.OutputLog && r.Owner != "" {
		if limit, err = e.trimLimit(ctx, r); err != nil {
			return h.Bytes, err
		}
	}
	return e.log.Trim(ctx, h.id, keep, limit)
}

// trimLimit is the last cursor of a task's output that may be evicted.
func (e *evictor) trimLimit(ctx context.Context, r *ledger.Record) (uint64, error) {
	last, err := e.Queue.LastOutput(ctx, r)
	limit := cmp.Or(last.Cursor, queue.NoLimit)
	if last.Offset > r.OutputEnd(len(r.Attempts)) {
		limit-- // until the ledger knows how much there was, only the last piece can tell a reader
	}
	if err != nil || e.overtaking {
		return limit, err
	}
	slowest, err := e.slowestReader(ctx, r)
	return min(limit, slowest), err
}
