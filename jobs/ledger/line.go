package ledger

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Each queue has a line of the tasks that could start. See line.lua for its order.

var (
	fillScript    = script("fill", "allow-oom", "line")
	offerScript   = script("offer", "allow-oom", "line")
	weightsScript = script("weights", "allow-oom", "line")
)

func offersKey(queue string) string            { return "rekindle:line:" + queue + ":offered" }
func ownersLineKey(queue, owner string) string { return "rekindle:line:" + queue + ":age:" + owner }

// place is a task's member of the sets of its line.
func (r *Record) place() string { return positionOf(cmp.Or(r.Arrival, r.CreatedAt), r.ID) }

func (tx *txn) updateLine() {
	was, is := tx.before.Stage == InLine, tx.Stage == InLine
	corrected := tx.Round != tx.before.Round // its queue or its size may be another
	if was && (!is || corrected) {
		tx.do("LEAVE", tx.before.Queue, tx.before.place())
	}
	if is && (!was || corrected) {
		tx.do("JOIN", tx.Queue, tx.place(), -tx.Priority, tx.Memory, tx.room)
	}
}

// Room is what the runners of one queue should be offered.
type Room struct {
	// Largest is the most memory that a task could ever get.
	Largest int64
	// OwnerCap is as in [Claimant].
	OwnerCap int

	// least is offered even to a full fleet, so that a runner finds work as soon as it has room.
	least int
	free  Fleet
}

const (
	// A queue has an offer ready for every eight VMs that run.
	runningPerOffer = 8
	// These bound the work of one [Ledger.Fill].
	maxOffers, maxRunners = 256, 64
	// anySize is exact in Lua.
	anySize = 1 << 52
)

// Room is the room of a queue. With no runner, it has one offer ready for the first.
func (f Fleet) Room(queue string) Room {
	serving := f.Serving(queue)
	room, running := Room{Largest: cmp.Or(serving.Largest(), anySize)}, 0
	for _, r := range serving {
		if running += r.VMs; r.VMs < r.MaxVMs {
			room.free = append(room.free, r)
		}
		if r.MaxVMsPerOwner > 0 {
			room.OwnerCap = min(r.MaxVMsPerOwner, cmp.Or(room.OwnerCap, r.MaxVMsPerOwner))
		}
	}
	slices.SortFunc(room.free, func(a, b schemas.Runner) int { return cmp.Compare(b.FreeMemoryBytes, a.FreeMemoryBytes) })
	room.least, room.free = min(max(running/runningPerOffer, 1), maxOffers), room.free[:min(len(room.free), maxRunners)]
	return room
}

// roomFor is how many such tasks could be offered, as of the last look at the fleet.
func (l *Ledger) roomFor(r *Record) int {
	room, fit := cmp.Or(l.fleet.Load(), new(Fleet)).Room(r.Queue), 0
	for _, runner := range room.free {
		fit += min(runner.MaxVMs-runner.VMs, int(runner.FreeMemoryBytes/max(r.Memory, 1)))
	}
	return min(max(fit, room.least), maxOffers)
}

// Fill offers tasks from a queue's line, and returns them in order for the caller to publish.
func (l *Ledger) Fill(ctx context.Context, queue string, room Room) ([]*Entry, error) {
	args := []any{queue, room.least, maxOffers, room.Largest, room.OwnerCap}
	for _, r := range room.free {
		args = append(args, r.MaxVMs-r.VMs, r.FreeMemoryBytes)
	}
	reply, err := l.run(ctx, fillScript, nil, args...)
	if err != nil {
		return nil, fmt.Errorf("fill queue %s: %w", queue, err)
	}
	places, _ := reply.StringSlice() // the script gives nothing else
	if len(places) == 0 {
		return nil, nil
	}
	found, err := l.loadAll(ctx, idsAt(places), specField)
	var offered []*Entry
	for _, e := range found {
		if e.Stage == InLine { // or it was cancelled meanwhile
			offered = append(offered, e.Entry)
		}
	}
	return offered, err
}

// Recall puts a task back in line, if it is on offer and has not changed since it was read.
func (l *Ledger) Recall(ctx context.Context, t *Entry) error { return l.changeOffer(ctx, t, "recall") }

// Uncount leaves an offer standing, and lets others be made as if it had been claimed. It is for one that few runners can take.
func (l *Ledger) Uncount(ctx context.Context, t *Entry) error { return l.changeOffer(ctx, t, "leave") }

func (l *Ledger) changeOffer(ctx context.Context, t *Entry, change string) error {
	if t.Stage != InLine {
		return nil
	}
	_, err := l.run(ctx, offerScript, []string{taskKey(t.ID)}, t.rev, t.Queue, t.Owner, t.place(), -t.Priority, t.Memory, change)
	if err == nil && l.OnSchedule != nil {
		l.OnSchedule(t.Queue)
	}
	return err
}

// AwaitsTurn reports whether the ledger will offer a task that has no VM. If not, it must have a work message.
func (l *Ledger) AwaitsTurn(ctx context.Context, r *Record) (bool, error) {
	if r.Stage != InLine {
		return r.Stage.gated(), nil
	}
	found, err := l.redis.ZRangeArgs(ctx, redis.ZRangeArgs{Key: ownersLineKey(r.Queue, r.Owner), ByLex: true, Start: "[" + r.place(), Stop: "[" + r.place()}).Result()
	return len(found) > 0, err
}

// Lines returns up to n queues that have a line, and the cursor of the next.
func (l *Ledger) Lines(ctx context.Context, cursor string, n int) (queues []string, next string, _ error) {
	return l.members(ctx, linesKey, cursor, n, true)
}

// Offers returns the ids of the tasks that are on offer in some queues.
func (l *Ledger) Offers(ctx context.Context, queues ...string) (ids []string, err error) {
	offers := make([]*redis.StringSliceCmd, len(queues))
	err = l.exec(ctx, func(p pipeline) {
		for i, queue := range queues {
			offers[i] = p.ZRangeArgs(ctx, redis.ZRangeArgs{Key: offersKey(queue), Start: 0, Stop: -1})
		}
	})
	for _, places := range offers {
		ids = append(ids, idsAt(slices.Sorted(slices.Values(places.Val())))...)
	}
	return ids, err
}

// SetWeights says how many turns each owner gets, for one turn of an owner that is not named.
func (l *Ledger) SetWeights(ctx context.Context, weights map[string]int) error {
	var args []any
	for owner, weight := range weights {
		args = append(args, owner, weight)
	}
	_, err := l.run(ctx, weightsScript, nil, args...)
	return err
}
