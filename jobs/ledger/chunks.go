package ledger

import (
	"context"
	"fmt"
)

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
