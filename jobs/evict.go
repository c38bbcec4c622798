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
	// largestEvent is the space for a final event with the largest result.
	largestEvent = schemas.MaxResultBytes + 64<<10
)

// evictor frees space in the stream of events, or that of output. Once it is nine tenths
// full, the owners who hold most lose their oldest. The stream refuses when it is full,
// so a burst that outruns the evictor delays others and erases nothing of theirs.
type evictor struct {
	*Backend
	log *queue.Log
	// usage is by task, as last measured.
	usage map[string]*taskUsage
	// foreign is how much of that is another ledger's, and so must stay.
	foreign int64
}

// taskUsage is what one task has in the stream.
type taskUsage struct {
	queue.Extent
	id string
	// owner is empty for rejections, and for what no task in the ledger wrote.
	owner    string
	messages uint64
	// ended means that the task had ended, so the figures hold as long as the count does.
	ended bool
}

func (e *evictor) evict(ctx context.Context) error {
	used, size, err := e.Queue.Measure(ctx, e.log.Name)
	if err != nil || size <= 0 || e.excess(used, size) == 0 {
		return err
	}
	if err := e.measure(ctx); err != nil {
		return err
	}
	byOwner, held := map[string][]*taskUsage{}, map[string]int64{}
	mismatched := e.confirmOwnership(ctx) != nil
	e.foreign = 0
	for _, u := range e.usage {
		if mismatched && u.owner == "" && u.id != schemas.RejectedSubject {
			e.foreign += u.Bytes
			continue
		}
		byOwner[u.owner] = append(byOwner[u.owner], u)
		held[u.owner] += u.Bytes
	}
	for owner, cut := range share.Cuts(held, e.excess(used, size)) {
		e.Log.Info("an owner is over its share, and loses its oldest", "stream", e.log.Name, "owner", owner,
			"holds", schemas.Size(held[owner]).String(), "keeps", schemas.Size(held[owner]-cut).String(), "of", schemas.Size(size).String())
		// Output that a follower has yet to read is evicted only if the owner has no other.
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

// measure brings e.usage up to date.
func (e *evictor) measure(ctx context.Context) error {
	counts, err := e.log.Counts(ctx)
	if err != nil {
		return err
	}
	if e.usage == nil {
		e.usage = map[string]*taskUsage{}
	}
	maps.DeleteFunc(e.usage, func(id string, u *taskUsage) bool { return !u.ended || u.messages != counts[id] })
	changed := slices.DeleteFunc(slices.Collect(maps.Keys(counts)), func(id string) bool { return e.usage[id] != nil })
	for page := range slices.Chunk(changed, batchSize) {
		records, err := e.Ledger.Records(ctx, page...)
		err = forEach(page, err, func(id string) (err error) {
			u := &taskUsage{id: id, messages: counts[id]}
			if r := records[id]; r != nil {
				u.owner, u.ended = r.Owner, r.State.Final()
			}
			if u.Extent, err = e.log.Measure(ctx, id, 0); err == nil {
				e.usage[id] = u
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// cut evicts an amount from one owner's tasks, oldest first. Each is trimmed
// to a size, and not by one, so servers that evict at once do no more than one would.
func (e *evictor) cut(ctx context.Context, tasks []*taskUsage, amount int64, spareFollowers bool) (freed int64, _ error) {
	slices.SortFunc(tasks, func(a, b *taskUsage) int { return cmp.Compare(a.First, b.First) })
	for _, u := range tasks {
		if freed >= amount {
			break
		}
		before, after, err := e.trim(ctx, u, max(u.Bytes-(amount-freed), 0), spareFollowers)
		if err != nil {
			return freed, err
		}
		freed += max(u.Bytes, before) - after // with what another server has evicted meanwhile
		delete(e.usage, u.id)
	}
	return freed, nil
}

func (e *evictor) trim(ctx context.Context, u *taskUsage, keep int64, spareFollowers bool) (before, after int64, _ error) {
	records, err := e.Ledger.Records(ctx, u.id)
	r := cmp.Or(records[u.id], &ledger.Record{})
	if err != nil || r.Owner != u.owner { // the id has passed to someone else
		return u.Bytes, u.Bytes, err
	}
	limit := uint64(queue.NoLimit)
	if e.log == e.Queue.OutputLog && r.Owner != "" {
		if limit, err = e.trimLimit(ctx, r, spareFollowers); err != nil {
			return u.Bytes, u.Bytes, err
		}
	}
	return e.log.Trim(ctx, u.id, keep, limit)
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
