package firecracker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

const guestCID = 3

// dialGuest connects to the guest's init, once that listens. The SDK's dialer
// sleeps first, and reads past the handshake into the guest's own bytes.
func dialGuest(ctx context.Context, socket string) (net.Conn, error) {
	conn, err := backoff.RetryWithData(func() (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
		if err != nil {
			return nil, backoff.Permanent(err)
		}
		if err = handshake(ctx, conn); err == nil {
			return conn, nil
		}
		// Firecracker hangs up when nothing listens on the port.
		if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
			err = backoff.Permanent(err)
		}
		_ = conn.Close() // It carried nothing.
		return nil, err
	}, polling(ctx))
	if err != nil {
		return nil, fmt.Errorf("connect to the guest: %w", cmp.Or(context.Cause(ctx), err))
	}
	return conn, nil
}

// handshake asks for the control port, and reads no further than the answer.
func handshake(ctx context.Context, conn net.Conn) (err error) {
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	defer func() {
		if !stop() {
			err = ctx.Err()
		}
	}()

	if _, err := fmt.Fprintf(conn, "CONNECT %d\n", proto.VsockPort); err != nil {
		return err
	}
	answer := make([]byte, len("OK 4294967295\n"))
	for i := range answer {
		if _, err := io.ReadFull(conn, answer[i:i+1]); err != nil {
			return err
		}
		if answer[i] == '\n' {
			answer = answer[:i+1]
			break
		}
	}
	if line := string(answer); !strings.HasPrefix(line, "OK ") || !strings.HasSuffix(line, "\n") {
		return refusal(fmt.Sprintf("the vsock handshake was answered with %q", line))
	}
	return nil
}

// polling paces the wait for what is usually milliseconds away, and eases off
// on a slow host, where each try takes time from the guest.
func polling(ctx context.Context) backoff.BackOff {
	return backoff.WithContext(backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(time.Millisecond),
		backoff.WithMultiplier(1.1),
		backoff.WithMaxInterval(200*time.Millisecond),
		backoff.WithMaxElapsedTime(0)), ctx)
}
