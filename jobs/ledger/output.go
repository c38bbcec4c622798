package ledger

import (
	"context"
	"fmt"
	"time"
)

// A task's output is in NATS. The ledger knows how much of it there was, so that a
// reader can tell what is missing, and where its readers are, so that nothing is trimmed before they read it.

var (
	cursorScript  = script("cursor", "allow-oom")
	slowestScript = script("slowest", "allow-oom")
)

// OutputEnd is how many bytes the task's first n attempts are known to have written.
func (r *Record) OutputEnd(n int) (end int64) {
	for _, a := range r.Attempts[:min(n, len(r.Attempts))] {
		end = max(end, a.OutputEnd)
	}
	return end
}

// RepeatsAt is how many bytes an attempt repeats, if its output begins at that offset, and otherwise 0.
func (r *Record) RepeatsAt(attempt int, offset int64) int64 {
	if attempt < 1 || attempt > len(r.Attempts) || offset != r.OutputEnd(attempt-1) {
		return 0
	}
	return r.Attempts[attempt-1].Repeats
}

// BeginOutput records where the output of earlier attempts ended, which a runner that died
// could not say, and how much of it came after the snapshot that this attempt began with.
func (c *Claim) BeginOutput(ctx context.Context, offset, repeats int64) error {
	_, err := c.write(ctx, func(tx *txn) error {
		tx.Attempts[c.Attempt()-2].OutputEnd, tx.last().Repeats = offset, repeats
		return nil
	})
	return err
}

// SetReaderCursor records, for a while, how far one reader has read a task's output. A ttl of zero forgets the reader.
func (l *Ledger) SetReaderCursor(ctx context.Context, id, reader string, cursor uint64, ttl time.Duration) error {
	_, err := l.run(ctx, cursorScript, []string{taskKey(id), readersKey(id)}, reader, cursor, ttl.Milliseconds())
	if err != nil {
		return fmt.Errorf("record a reader's cursor in the output of task %q: %w", id, err)
	}
	return nil
}

// SlowestReader returns the lowest cursor of the readers of a task's output, if there is one.
func (l *Ledger) SlowestReader(ctx context.Context, id string) (cursor uint64, found bool, _ error) {
	cmd, err := l.run(ctx, slowestScript, []string{readersKey(id)})
	if err != nil {
		return 0, false, fmt.Errorf("find the readers of task %q: %w", id, err)
	}
	slowest := cmd.Val().(int64)
	return uint64(max(slowest, 0)), slowest >= 0, nil
}
