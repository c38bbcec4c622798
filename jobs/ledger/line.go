package ledger

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/redis/go-redis/v9"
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
	switch was, is := tx.before.Stage == InLine, tx.Stage == InLine; {
	case is && !was:
		tx.do("JOIN", tx.Queue, tx.place(), -tx.Priority, tx.Memory, tx.room)
	case was && !is:
		tx.do("LEAVE", tx.Queue, tx.before.place())
	}
}

// Room is what the runners of one queue should be offered.
type Room struct {
	// Slots and Memory are what the offers may add up to. The last may exceed Memory.
	Slots  int
	Memory int64
	// Fits is the largest task that could start now, and Largest the largest that ever could.
	Fits, Largest int64
	// OwnerCap is as in [Claimant].
	OwnerCap int
}

const (
	// A full fleet is offered an eighth of its size, or one task, so that a runner finds work as soon as it has room.
	aheadShare = 8
	maxOffers  = 256
	// anySize is exact in Lua.
	anySize = 1 << 52
)

// Room is the room of a queue. With no runner, it has one offer ready for the first.
func (f Fleet) Room(queue string) Room {
	serving := f.Serving(queue)
	room := Room{Largest: cmp.Or(serving.Largest(), anySize), OwnerCap: math.MaxInt}
	var slots, memory int64
	for _, r := range serving {
		slots, memory = slots+int64(r.MaxVMs), memory+r.MemoryBytes
		if r.VMs < r.MaxVMs && r.FreeMemoryBytes > 0 {
			room.Slots, room.Memory, room.Fits = room.Slots+r.MaxVMs-r.VMs, room.Memory+r.FreeMemoryBytes, max(room.Fits, r.FreeMemoryBytes)
		}
		room.OwnerCap = min(room.OwnerCap, cmp.Or(r.MaxVMsPerOwner, math.MaxInt))
	}
	room.Slots = min(max(room.Slots, int(slots/aheadShare), 1), maxOffers)
	room.Memory, room.Fits = max(room.Memory, memory/aheadShare, 1), cmp.Or(room.Fits, room.Largest)
	if room.OwnerCap == math.MaxInt {
		room.OwnerCap = 0
	}
	return room
}

// roomFor is how many such tasks could be offered, as of the last look at the fleet.
func (l *Ledger) roomFor(r *Record) int {
	room := cmp.Or(l.fleet.Load(), new(Fleet)).Room(r.Queue)
	return max(min(room.Slots, int(room.Memory/max(r.Memory, 1))), 1)
}

// Fill offers tasks from a queue's line, and returns them in order for the caller to publish.
func (l *Ledger) Fill(ctx context.Context, queue string, room Room) ([]*Entry, error) {
	reply, err := l.run(ctx, fillScript, nil, queue, room.Slots, room.Memory, room.Fits, room.Largest, room.OwnerCap)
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

// Recall puts a task back in line, if it is on offer.
func (l *Ledger) Recall(ctx context.Context, r *Record) error { return l.changeOffer(ctx, r, "recall") }

// Uncount leaves an offer standing, and lets others be made as if it had been claimed. It is for one that few runners can take.
func (l *Ledger) Uncount(ctx context.Context, r *Record) error { return l.changeOffer(ctx, r, "leave") }

func (l *Ledger) changeOffer(ctx context.Context, r *Record, change string) error {
	_, err := l.run(ctx, offerScript, nil, r.Queue, r.Owner, r.place(), -r.Priority, change)
	if err == nil && l.OnSchedule != nil {
		l.OnSchedule(r.Queue)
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

// Offers returns the ids of the tasks that are on offer, in up to n queues, and the cursor of the next.
func (l *Ledger) Offers(ctx context.Context, cursor string, n int) (ids []string, next string, _ error) {
	queues, next, err := l.members(ctx, linesKey, cursor, n, true)
	if len(queues) == 0 {
		return nil, "", err
	}
	offers := make([]*redis.StringSliceCmd, len(queues))
	err = l.exec(ctx, func(p pipeline) {
		for i, queue := range queues {
			offers[i] = p.ZRangeArgs(ctx, redis.ZRangeArgs{Key: offersKey(queue), Start: 0, Stop: -1})
		}
	})
	for _, places := range offers {
		ids = append(ids, idsAt(slices.Sorted(slices.Values(places.Val())))...)
	}
	return ids, next, err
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
