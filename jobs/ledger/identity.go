package ledger

import (
	"context"
	"errors"
	"fmt"
)

var identityScript = script("identity", "allow-oom")

// ErrReplaced means that Redis has lost its data since the ledger was last identified.
var ErrReplaced = errors.New("the ledger has been replaced")

// Identity tells a ledger from every other, and from older copies of itself.
type Identity struct {
	// ID is chosen at random when an empty Redis is first used.
	ID string
	// Generation only rises, so a restored backup has a lower one.
	Generation int64
}

// Identity reads the ledger's identity.
func (l *Ledger) Identity(ctx context.Context) (Identity, error) { return l.identify(ctx, "") }

// NextGeneration raises the generation of the ledger that was seen, and returns the new identity.
func (l *Ledger) NextGeneration(ctx context.Context, seen Identity) (Identity, error) {
	next, err := l.identify(ctx, seen.ID)
	if err == nil && next.ID != seen.ID {
		err = ErrReplaced
	}
	return next, err
}

// CheckIdentity returns ErrReplaced unless the ledger is the one that was seen, and no older.
func (l *Ledger) CheckIdentity(ctx context.Context, seen Identity) error {
	now, err := l.Identity(ctx)
	if err == nil && !now.IsOrFollows(seen) {
		err = ErrReplaced
	}
	return err
}

// IsOrFollows reports whether i is the other identity, or a later generation of it.
func (i Identity) IsOrFollows(other Identity) bool {
	return i.ID == other.ID && i.Generation >= other.Generation
}

func (l *Ledger) identify(ctx context.Context, raise string) (Identity, error) {
	cmd, err := l.run(ctx, identityScript, nil, raise)
	if err != nil {
		return Identity{}, fmt.Errorf("identify the ledger: %w", err)
	}
	reply := cmd.Val().([]any)
	if reply[0] == "" { // Redis was emptied since the last heartbeat
		return Identity{}, ErrReplaced
	}
	return Identity{ID: reply[0].(string), Generation: reply[1].(int64)}, nil
}

var chunksScript = script("chunks", "allow-oom")

// BindChunks ties the ledger to the first chunk store that it is given, and
// refuses any other. A record names its files but not their store, so a daemon
// with another one would save checkpoints that no other can read or delete.
func (l *Ledger) BindChunks(ctx context.Context, store string) error {
	reply, err := l.run(ctx, chunksScript, nil, store)
	if err != nil {
		return fmt.Errorf("look up the chunk store: %w", err)
	}
	if bound := reply.Val(); bound != store {
		return conflict(fmt.Sprintf("this installation keeps its files in %s, not in %s: give every server and runner the same --chunks-url "+
			"(to change stores, remove all tasks, stop the daemons, and run HDEL %s chunks in Redis)", bound, store, metaKey))
	}
	return nil
}
