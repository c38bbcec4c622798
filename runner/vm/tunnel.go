package vm

import (
	"context"
	"io"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// Peer is the outer end of a tunnel. Its Read gives io.EOF once it has no more
// to send, and has to fail once Tunnel has returned.
type Peer interface {
	io.ReadWriter
	CloseWrite() error
}

// Tunnel connects to a TCP port on the guest's localhost, whatever its network
// policy. It then calls accept, and carries bytes both ways until both have ended.
func (v *VM) Tunnel(ctx context.Context, port uint16, accept func() (Peer, error)) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	return v.call(ctx, func(stream *proto.Stream) error {
		if err := stream.SendJSON(proto.KindDial, proto.Port(port)); err != nil {
			return err
		}
		if answer, err := stream.Receive(); err != nil {
			return err
		} else if answer.Kind != proto.KindReady {
			return answer.Outcome()
		}
		peer, err := accept()
		if err != nil {
			return err
		}
		go func() {
			if _, err := io.Copy(stream.Writer(proto.KindData), peer); err != nil || stream.Send(proto.KindEnd, nil) != nil {
				hangUp()
			}
		}()
		last, err := download(stream, peer)
		if err != nil {
			return err
		}
		if last.Kind != proto.KindEnd {
			return last.Outcome()
		}
		if err := peer.CloseWrite(); err != nil {
			return err
		}
		return stream.ReceiveDone()
	})
}
