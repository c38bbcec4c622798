package vm

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/time/rate"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// reconnectRate is how many connections a second a guest that keeps breaking them gets.
const reconnectRate = 10

// connection is one control connection.
type connection struct {
	*proto.Client
	// replaced is closed once the next is in place.
	replaced chan struct{}
}

func newConnection(client *proto.Client) *connection {
	return &connection{Client: client, replaced: make(chan struct{})}
}

// stayConnected replaces each control connection that breaks. It returns why it could not.
func (v *VM) stayConnected() error {
	for pace := rate.NewLimiter(reconnectRate, reconnectRate); ; {
		old := v.control.Load()
		hangUp := func() { _ = old.Close() } // it has nothing left to deliver
		stop := context.AfterFunc(v.life, hangUp)
		err := old.Wait()
		stop()
		hangUp()
		if errors.Is(err, proto.ErrViolation) {
			return err
		}
		if err := pace.Wait(v.life); err != nil {
			return err
		}
		conn, err := v.machine.Reconnect()
		if err != nil {
			return fmt.Errorf("%w: %w", proto.ErrBroken, err)
		}
		next, err := proto.NewClient(conn)
		if err != nil {
			return errors.Join(err, conn.Close())
		}
		v.control.Store(newConnection(next))
		close(old.replaced)
	}
}

// Reconnect drops the control connection, and returns once a new one is in place.
func (v *VM) Reconnect(ctx context.Context) error { return v.replace(ctx, v.control.Load()) }

func (v *VM) replace(ctx context.Context, old *connection) error {
	_ = old.Close() // it may have ended already
	select {
	case <-old.replaced:
		return nil
	case <-v.gone:
		return v.lost
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
