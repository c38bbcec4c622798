package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/rekindle-vm/rekindle/jobs/share"
)

var chargeScript = script("charge", "allow-oom")

// Account is a store for which the ledger counts what each owner holds.
type Account string

// The accounts. Each commit keeps the first two up to date, with an item for each record.
const (
	ledgerAccount Account = "ledger"
	QueueAccount  Account = "queue"
	ChunksAccount Account = "chunks"
)

const (
	// Everyone stands for the sum of all owners.
	Everyone = "*"
	// WorkOverhead is about what a work message holds beside its task's spec.
	WorkOverhead = 800
	// recordSize is about what Redis holds for a new record, beside its spec.
	recordSize = 2 << 10
)

// ownersKey is a hash from each owner to a total, and itemsKey from each item to "SIZE OWNER".
func (a Account) ownersKey() string { return "rekindle:usage:" + string(a) }
func (a Account) itemsKey() string  { return a.ownersKey() + ":items" }

// Charge sets how many bytes an item takes up. Zero forgets it.
func (l *Ledger) Charge(ctx context.Context, a Account, item, owner string, bytes int64) error {
	_, err := l.run(ctx, chargeScript, nil, string(a), item, owner, bytes)
	return err
}

// Held returns the bytes that are charged to an owner.
func (l *Ledger) Held(ctx context.Context, a Account, owner string) (int64, error) {
	held, err := l.redis.HGet(ctx, a.ownersKey(), owner).Int64()
	if err != nil && !errors.Is(err, redis.Nil) {
		return 0, fmt.Errorf("read what %s holds: %w", owner, err)
	}
	return held, nil
}

// Charged lists the items of an account.
func (l *Ledger) Charged(ctx context.Context, a Account) (map[string]bool, error) {
	items := map[string]bool{}
	scan := l.redis.scanHash(ctx, a.itemsKey())
	for item := range namesIn(scan.Vals(ctx)) {
		items[item] = true
	}
	return items, scan.Err()
}

// namesIn skips the value or score that follows each name in a scan.
func namesIn(scan iter.Seq[string]) iter.Seq[string] {
	return func(yield func(string) bool) {
		isName := false
		for text := range scan {
			if isName = !isName; isName && !yield(text) {
				return
			}
		}
	}
}

// Recount charges the records that have no item, and forgets the items that have no record.
func (l *Ledger) Recount(ctx context.Context) error {
	stale, err := l.Charged(ctx, ledgerAccount)
	if err != nil {
		return err
	}
	for kind := range kindNames {
		positions := l.redis.scanSortedSet(ctx, Filter{Kind: kind}.indexes()[0])
		for position := range namesIn(positions.Vals(ctx)) {
			if id := idAt(position); stale[id] {
				delete(stale, id)
			} else if err := l.recount(ctx, id); err != nil {
				return err
			}
		}
		if err := positions.Err(); err != nil {
			return err
		}
	}
	for id := range stale {
		if err := l.recount(ctx, id); err != nil {
			return err
		}
	}
	return nil
}

// recount commits an empty change, since every commit charges its record.
func (l *Ledger) recount(ctx context.Context, id string) error {
	_, err := l.update(ctx, id, nil, func(tx *txn) error {
		tx.ID, tx.removes = id, !tx.exists()
		return nil
	})
	return err
}

func (l *Ledger) memoryShares() *share.Store {
	return &share.Store{
		Full: ErrFull, Remedy: "remove some of its tasks, or raise Redis's maxmemory",
		Held: func(ctx context.Context, owner string) (int64, error) { return l.Held(ctx, ledgerAccount, owner) },
		Measure: func(ctx context.Context) (used, size int64, _ error) {
			memory, err := l.memory(ctx)
			// With no limit of its own, Redis can have half of its host: it forks to compact its log.
			return memory.used, cmp.Or(memory.limit, memory.host/2), err
		},
	}
}

type memoryInfo struct{ used, limit, host int64 }

// memory is zero for a Redis that forbids INFO.
func (l *Ledger) memory(ctx context.Context) (memoryInfo, error) {
	info := l.redis.InfoMap(ctx, "memory")
	if err := info.Err(); err != nil && !refused(err) {
		return memoryInfo{}, fmt.Errorf("redis: %w", err)
	}
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(info.Item("Memory", name), 10, 64)
		return n
	}
	return memoryInfo{used: number("used_memory"), limit: number("maxmemory"), host: number("total_system_memory")}, nil
}

// CheckSpace returns ErrFull unless an owner may store that many bytes more in the ledger.
func (l *Ledger) CheckSpace(ctx context.Context, owner string, bytes int) error {
	return l.shares.Check(ctx, owner, int64(bytes))
}

// sizes returns about what each record takes up.
func (l *Ledger) sizes(ctx context.Context, ids []string) (map[string]int64, error) {
	sizes := map[string]int64{}
	if len(ids) == 0 {
		return sizes, nil
	}
	items, err := l.redis.HMGet(ctx, ledgerAccount.itemsKey(), ids...).Result()
	for i, item := range items {
		text, _ := item.(string)
		size, _, _ := strings.Cut(text, " ")
		sizes[ids[i]], _ = strconv.ParseInt(size, 10, 64) // 0 until it is counted
	}
	return sizes, err
}
