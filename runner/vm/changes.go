package vm

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// Changes freezes the commands, writes the files changed since the last
// AckChanges to w, and thaws them, also if it fails. What it writes is
// untrusted and unbounded, so w must have a limit.
func (v *VM) Changes(ctx context.Context, w io.Writer) error {
	return v.scan(ctx, proto.KindScan, nil, w, func(c *call) error { return c.last.Outcome() })
}

// LiveChanges is Changes while the commands run on. Their writes are held back
// for at most maxBlock. Files that are not consistent are fit only to build on.
func (v *VM) LiveChanges(ctx context.Context, w io.Writer, maxBlock time.Duration) (proto.Scanned, error) {
	var scanned proto.Scanned
	err := v.scan(ctx, proto.KindLiveScan, proto.LiveScan{MaxBlock: maxBlock}, w, func(c *call) error {
		if c.last.Kind != proto.KindScanned {
			return cmp.Or(c.last.Outcome(), c.last.Unexpected())
		}
		if err := c.last.Decode(&scanned); err != nil {
			return err
		}
		return c.ReceiveDone()
	})
	if err != nil {
		return proto.Scanned{}, err
	}
	return scanned, nil
}

// scan copies a call's data to w, and leaves what follows to conclude.
func (v *VM) scan(ctx context.Context, kind proto.Kind, request any, w io.Writer, conclude func(*call) error) error {
	out := &revocableWriter{w: w}
	defer out.revoke()
	return await(ctx, func() error {
		return v.do(ctx, kind, request, func(c *call) error {
			if _, err := io.Copy(out, c); err != nil {
				return fmt.Errorf("save changed files: %w", err)
			}
			return conclude(c)
		})
	})
}

// AwaitChanges returns once files may have changed since the last
// AckChanges. The guest looks that often, while anything runs in it.
func (v *VM) AwaitChanges(ctx context.Context, every time.Duration) error {
	return v.request(ctx, proto.KindWatch, proto.Watch{Every: every})
}

// AckChanges tells the guest that the last Changes are stored, so that
// the next leave them out.
func (v *VM) AckChanges(ctx context.Context) error {
	return v.request(ctx, proto.KindAckScan, nil)
}

// revocableWriter keeps an abandoned call away from a writer that the caller has taken back.
type revocableWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (g *revocableWriter) Write(p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.w == nil {
		return 0, io.ErrClosedPipe
	}
	return g.w.Write(p)
}

func (g *revocableWriter) revoke() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.w = nil
}
