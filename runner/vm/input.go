package vm

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/internal/lock"
)

// input is the runner's side of a command's standard input. The guest takes one piece, and then asks for the next.
type input struct {
	// turn holds a token while the guest has room and no writer has claimed it.
	turn chan struct{}
	// sending is held while a piece is sent and accounted for.
	sending lock.Lock
	// full is set from sending a piece until the guest asks for more.
	full atomic.Bool
	// stdin is the rest of the command's Stdin, and endStdin says that nothing may follow it.
	stdin    []byte
	endStdin bool
}

func (in *input) init(s ProcessState) {
	in.turn, in.sending, in.stdin, in.endStdin = make(chan struct{}, 1), lock.New(), s.Stdin, s.EndStdin
	if in.full.Store(true); s.Ready {
		in.makeRoom()
	}
}

// makeRoom notes that the guest has asked for a piece. It reports false if it had done so already.
func (in *input) makeRoom() bool {
	due := in.full.Swap(false)
	if due {
		in.turn <- struct{}{}
	}
	return due
}

// feed gives the command its Stdin. That fails only once the command has ended.
func (p *Process) feed(ctx context.Context) {
	in := &p.input
	if p.write(ctx, in.stdin, func(n int) { in.stdin = in.stdin[n:] }) == nil && in.endStdin {
		_ = p.CloseInput(ctx)
	}
}

// Write sends input, as fast as the command reads it. Input that the command
// will never read is dropped.
func (p *Process) Write(ctx context.Context, input []byte) error {
	return p.write(ctx, input, func(int) {})
}

// write calls sent for each piece. No snapshot falls between the two.
func (p *Process) write(ctx context.Context, input []byte, sent func(n int)) error {
	for piece := range slices.Chunk(input, proto.MaxData) {
		select {
		case <-p.input.turn:
		case <-p.done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
		// With the turn taken, the piece has to go, or the guest would never ask again.
		p.input.sending.Lock()
		p.input.full.Store(true)
		err := p.send(context.WithoutCancel(ctx), func() error { return p.channel.Send(proto.KindData, piece) })
		if err == nil {
			sent(len(piece))
		}
		if p.input.sending.Unlock(); err != nil {
			return err
		}
	}
	return nil
}

// CloseInput ends the command's input. What is written after it is dropped.
func (p *Process) CloseInput(ctx context.Context) error {
	return p.send(ctx, func() error { return p.channel.Send(proto.KindEnd, nil) })
}
