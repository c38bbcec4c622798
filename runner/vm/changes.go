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
// ChangesCommitted to w, and thaws them, also if it fails. What it writes is
// the guest's word, and endless if the guest so wishes: w has to have a cap.
func (v *VM) Changes(ctx context.Context, w io.Writer) error {
	out := &revocableWriter{w: w}
	defer out.revoke()
	return await(ctx, func() error {
		return v.call(ctx, func(stream *proto.Stream) error { return scan(stream, out) })
	})
}

func scan(stream *proto.Stream, w io.Writer) error {
	if err := stream.Send(proto.KindScan, nil); err != nil {
		return err
	}
	last, err := download(stream, w)
	if err != nil {
		return fmt.Errorf("save changed files: %w", err)
	}
	return last.Outcome()
}

// LiveChanges is Changes while the commands run on. Their writes are held back
// for at most pause. Files that are not consistent are fit only to build on.
func (v *VM) LiveChanges(ctx context.Context, w io.Writer, pause time.Duration) (proto.Scanned, error) {
	out := &revocableWriter{w: w}
	defer out.revoke()
	var scanned proto.Scanned
	err := await(ctx, func() error {
		return v.call(ctx, func(stream *proto.Stream) error { return scanLive(stream, out, pause, &scanned) })
	})
	if err != nil {
		return proto.Scanned{}, err
	}
	return scanned, nil
}

func scanLive(stream *proto.Stream, w io.Writer, pause time.Duration, scanned *proto.Scanned) error {
	if err := stream.SendJSON(proto.KindLiveScan, proto.LiveScan{Pause: pause}); err != nil {
		return err
	}
	last, err := download(stream, w)
	if err != nil {
		return fmt.Errorf("save changed files: %w", err)
	}
	if last.Kind != proto.KindScanned {
		return cmp.Or(last.Outcome(), last.Unexpected())
	}
	if err := last.Decode(scanned); err != nil {
		return err
	}
	return stream.ReceiveDone()
}

// AwaitChanges returns once files may have changed since the last
// ChangesCommitted. The guest looks that often, while anything runs in it.
func (v *VM) AwaitChanges(ctx context.Context, every time.Duration) error {
	return await(ctx, func() error {
		return v.call(ctx, func(stream *proto.Stream) error {
			if err := stream.SendJSON(proto.KindWatch, proto.Watch{Every: every}); err != nil {
				return err
			}
			return stream.ReceiveDone()
		})
	})
}

// ChangesCommitted tells the guest that the last Changes are stored, so that
// the next leave them out.
func (v *VM) ChangesCommitted(ctx context.Context) error {
	return v.request(ctx, proto.KindCommit)
}

// revocableWriter keeps an abandoned call away from a writer that its owner has taken back.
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
