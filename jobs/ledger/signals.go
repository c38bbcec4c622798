package ledger

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/rekindle-vm/rekindle/schemas"
)

// A task keeps every signal that it was sent, numbered by name, and nothing here says which it has
// taken. That is part of its program's state, so it goes back in time together with the rest.

func signalField(name string, n int) string { return fmt.Sprintf("signal:%s:%d", name, n) }
func senderField(key string) string         { return "signal-key:" + key }

// Signal adds a signal to a task that has not ended. The same key again is the same signal.
func (l *Ledger) Signal(ctx context.Context, seen *Record, name, key string, data json.RawMessage) (*Entry, error) {
	if err := l.requireUpgrade(ctx, "signals"); err != nil {
		return nil, err
	}
	return l.update(ctx, seen.ID, append(slices.Clip(largeFields), senderField(key)), func(tx *txn) error {
		total := 0
		for _, n := range tx.Signals {
			total += n
		}
		switch _, repeated := tx.fields[senderField(key)]; {
		case tx.Incarnation != seen.Incarnation:
			return notFound(seen.ID)
		case repeated:
			return errUnchanged
		case tx.State.Final():
			return conflict(fmt.Sprintf("task %q has ended as %s, and takes no signal", tx.ID, tx.State))
		case total >= schemas.MaxSignals || tx.Signals[name] == 0 && len(tx.Signals) >= schemas.MaxSignalNames:
			return conflict(fmt.Sprintf("task %q has had as many signals as one may: %d, with %d names", tx.ID, schemas.MaxSignals, schemas.MaxSignalNames))
		}
		field, counts := signalField(name, tx.Signals[name]), map[string]int{}
		maps.Copy(counts, tx.Signals)
		counts[name]++
		tx.Signals, tx.grows, tx.adds = counts, true, len(field)+len(data)+len(senderField(key))
		tx.set(field, []byte(data))
		tx.set(senderField(key), "")
		tx.do("HINCRBY", taskKey(tx.ID), signalBytesField, tx.adds)
		if tx.Stage == Suspended {
			tx.poke(tx.ID)
		}
		return nil
	})
}

// Signal returns the signal of a name that follows so many, or nil if it has yet to be sent.
func (c *Claim) Signal(ctx context.Context, name string, taken int) (json.RawMessage, error) {
	e, err := c.ledger.load(ctx, c.Entry.ID, signalField(name, taken))
	if err == nil && e.Incarnation != c.Entry.Incarnation {
		return nil, ErrFenced
	}
	if data, sent := e.fields[signalField(name, taken)]; sent {
		return json.RawMessage(data), nil
	}
	return nil, err
}
