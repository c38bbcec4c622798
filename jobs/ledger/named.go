package ledger

import "context"

// Named images and secrets are records that never run. An owner sets one under a name, replaces it whole, or removes it.

// replace puts a new record in the place of whatever has its id.
func (tx *txn) replace(r Record) {
	tx.reindex(tx.indexed, nil) // since its position changes
	r.Incarnation, r.CreatedAt = NewToken(), tx.Now
	tx.Record, tx.indexed, tx.grows, tx.adds = r, nil, true, recordSize
}

func (l *Ledger) removeNamed(ctx context.Context, id string, ifMissing error) error {
	_, err := l.update(ctx, id, nil, func(tx *txn) error {
		if tx.removes = true; !tx.exists() {
			return ifMissing
		}
		return nil
	})
	return err
}

// missing is an ErrNotFound that reads as its message alone.
type missing string

func (m missing) Error() string { return string(m) }
func (missing) Unwrap() error   { return ErrNotFound }
