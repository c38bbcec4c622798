package agent

import (
	"errors"
	"io"
	"net"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// dial joins a call to a TCP port on localhost.
func dial(port proto.Port, stream *proto.Stream) error {
	conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port)})
	if err != nil {
		if conn, _ = net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv6loopback, Port: int(port)}); conn == nil {
			return err
		}
	}
	defer func() { _ = conn.Close() }() // The copies report what went wrong.
	if err := stream.Send(proto.KindReady, nil); err != nil {
		return err
	}

	written := make(chan error, 1)
	go func() {
		_, err := io.Copy(conn, stream.Reader())
		if written <- err; err == nil {
			_ = conn.CloseWrite()
			<-stream.CloseOnHangUp()
		} else if !errors.Is(err, proto.ErrBroken) {
			return // The server has stopped reading, but may have more to say.
		}
		_, _ = stream.Close(), conn.Close()
	}()
	if _, err := io.Copy(stream.Writer(proto.KindData), conn); err != nil {
		return err
	}
	return errors.Join(stream.Send(proto.KindEnd, nil), <-written)
}
