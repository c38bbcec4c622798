package ledger

import (
	"context"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/rekindle-vm/rekindle/checkpoint"
)

// A record holds its own scope, which a sandbox shares with its forks, and those that it borrows from.
// It comes to hold another's only in a commit that finds a holder of that scope unchanged.

// maxLenders bounds the size of a record. Files from further tasks are stored again.
const maxLenders = 256

// Borrow makes the claim's record a holder of scopes that the final files of source need, and returns all
// its lenders. The source must have succeeded: any other may run again, and would delete what it has lent.
func (c *Claim) Borrow(ctx context.Context, source *Record, scopes []checkpoint.Scope) ([]checkpoint.Scope, error) {
	e, err := c.write(ctx, func(tx *txn) error {
		lenders := slices.Clone(tx.Lenders)
		for _, scope := range scopes {
			if len(lenders) < maxLenders && !slices.Contains(lenders, scope) {
				lenders = append(lenders, scope)
			}
		}
		if len(lenders) == len(tx.Lenders) {
			return errUnchanged
		}
		now, err := c.ledger.load(ctx, source.ID)
		if err != nil {
			return err
		} else if now.Incarnation != source.Incarnation {
			return notFound(source.ID)
		}
		tx.takeFrom(now.Entry)
		tx.Lenders = lenders
		return nil
	})
	if err != nil {
		return nil, err
	}
	return e.Lenders, nil
}

// FamilySize is how many sandboxes share a scope, or how many records borrow from it. It is 0 if there was no fork or loan.
func (l *Ledger) FamilySize(ctx context.Context, scope checkpoint.Scope) (int64, error) {
	return l.redis.ZCard(ctx, familyIndex(scope)).Result()
}

// Holders returns the records that hold a scope, by id. They are not of one moment. But whatever
// a record that is missing from them needs, one of them needed when it was read.
func (l *Ledger) Holders(ctx context.Context, scope checkpoint.Scope) (map[string]*Record, error) {
	holders, read, gone, unread := map[string]*Record{}, map[string]bool{}, map[string]bool{}, []string{scope.ID}
	isSandbox := strings.HasPrefix(scope.Incarnation, sandboxScope)
	if isSandbox {
		unread[0] = SandboxKey(scope.ID)
	}
	for len(unread) > 0 {
		records, err := l.Records(ctx, unread...)
		if err != nil {
			return nil, err
		}
		for _, id := range unread {
			if r := records[id]; r != nil && (r.Scope() == scope || slices.Contains(r.Lenders, scope)) {
				holders[id] = r
			} else if !isSandbox && !gone[id] {
				gone[id] = true
				clear(read) // before it went, it may have lent to one that was read earlier
			}
		}
		// A holder is in the index before the one that it took from can let go of anything, so the index is read last.
		var members *redis.StringSliceCmd
		err = l.exec(ctx, func(p pipeline) {
			members = p.ZRangeArgs(ctx, redis.ZRangeArgs{Key: familyIndex(scope), Start: 0, Stop: -1})
		})
		if err != nil {
			return nil, err
		}
		unread = nil
		for _, position := range members.Val() {
			if !read[position] {
				read[position], unread = true, append(unread, idAt(position))
			}
		}
	}
	return holders, nil
}
