package vm

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// Daemons lists the processes that commands have left behind. An init that is too old to tell has none.
func (v *VM) Daemons(ctx context.Context) ([]proto.Daemon, error) {
	var daemons []proto.Daemon
	err := await(ctx, func() (err error) {
		daemons, err = ask[proto.Daemon](ctx, v.open, proto.KindListDaemons, nil, proto.KindDaemon)
		return err
	})
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return nil, nil
	case err != nil:
		return nil, cmp.Or(context.Cause(ctx), err)
	case len(daemons) > proto.MaxDaemons || slices.ContainsFunc(daemons, func(d proto.Daemon) bool { return d.PID < 2 }):
		return nil, v.violation("its daemons are out of bounds")
	}
	return daemons, nil
}

// SignalDaemon signals one of those. SIGKILL ends its descendants too.
func (v *VM) SignalDaemon(ctx context.Context, pid int, signal syscall.Signal) error {
	err := await(ctx, func() error {
		return v.do(ctx, proto.KindSignalDaemon, proto.DaemonSignal{PID: pid, Signal: signal}, (*call).ReceiveDone)
	})
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}
