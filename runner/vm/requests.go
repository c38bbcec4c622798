package vm

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Requests lists the program's pending requests, once their version is another than known. Zero
// is never one. The error wraps [errors.ErrUnsupported] if the guest's init is too old to have any.
func (v *VM) Requests(ctx context.Context, known uint64) (proto.Requests, error) {
	list, err := query[proto.Requests](ctx, v, proto.KindListRequests, known, proto.KindRequests)
	valid := len(list.IDs) <= proto.MaxWaits+proto.MaxTransfers && len(list.Taken) <= schemas.MaxSignalNames
	for name, n := range list.Taken {
		valid = valid && schemas.ValidName(name) && n >= 0 && n <= schemas.MaxSignals
	}
	if !valid {
		return proto.Requests{}, v.violation("its requests are out of bounds")
	}
	return list, err
}

// Request reads one of the program's requests.
func (v *VM) Request(ctx context.Context, id proto.RequestID) (proto.Request, error) {
	r, err := query[proto.Request](ctx, v, proto.KindReadRequest, id, proto.KindRequest)
	if r.Taken < 0 || r.Taken > schemas.MaxSignals || r.Answered < 0 || r.Timeout != nil && *r.Timeout > 2*proto.MaxWaitTime {
		return proto.Request{}, v.violation("a request is out of bounds")
	}
	return r, err
}

// Activity asks the guest whether its commands do anything but wait.
func (v *VM) Activity(ctx context.Context) (proto.Activity, error) {
	return query[proto.Activity](ctx, v, proto.KindActivity, nil, proto.KindSample)
}

// AwaitsReply reports whether a connection to the outside has been used since a time, or seems to wait for an answer.
func (v *VM) AwaitsReply(since time.Time) bool { return v.network.AwaitsReply(since) }

func (v *VM) violation(what string) error {
	v.end(proto.Violationf("%s", what))
	return v.Err()
}

// query is askOne for a call that takes no slot, and that returns with its context even if the guest is stopped.
func query[T any](ctx context.Context, v *VM, kind proto.Kind, request any, answer proto.Kind) (one T, _ error) {
	var all []T
	err := await(ctx, func() (err error) {
		all, err = ask[T](ctx, v.open, kind, request, answer)
		return err
	})
	if err != nil || len(all) != 1 {
		return one, cmp.Or(err, errors.New("the guest gave no single answer"))
	}
	return all[0], nil
}

// ErrTimedOut tells the program that its time is up, when it comes from the function given to [VM.Answer].
var ErrTimedOut = errors.New("the time is up")

// Answer gives a request what produce writes, or its error. It leaves out the first skip bytes, which the guest has.
// It goes on through broken connections, and its own error means that the program or the VM has gone.
func (v *VM) Answer(ctx context.Context, id proto.RequestID, skip int64, produce func(io.Writer) error) error {
	w := &answerWriter{ctx: ctx, vm: v, head: proto.Answer{ID: id, Offset: skip}, skip: skip}
	err := produce(w)
	if w.head.Last, w.head.TimedOut = true, errors.Is(err, ErrTimedOut); err != nil {
		w.piece, w.head.Error = nil, proto.Truncate(v.config.Mask.String(err.Error()), 2<<10)
	}
	return w.flush()
}

// answerWriter sends an answer in pieces, each of which can be sent again.
type answerWriter struct {
	ctx   context.Context
	vm    *VM
	head  proto.Answer
	piece []byte
	skip  int64
}

func (w *answerWriter) Write(p []byte) (int, error) {
	skipped := min(w.skip, int64(len(p)))
	w.skip -= skipped
	for rest := p[skipped:]; len(rest) > 0; {
		if len(w.piece) == proto.MaxPiece {
			if err := w.flush(); err != nil {
				return 0, err
			}
		}
		n := min(len(rest), proto.MaxPiece-len(w.piece))
		w.piece, rest = append(w.piece, rest[:n]...), rest[n:]
	}
	return len(p), nil
}

func (w *answerWriter) flush() error {
	head, piece := w.head, w.piece
	w.head.Offset, w.piece = head.Offset+int64(len(piece)), nil
	exchange := func(c *call) error {
		if _, err := c.Writer(proto.KindData).Write(piece); err != nil {
			return err
		}
		if err := c.Send(proto.KindEnd, nil); err != nil {
			return err
		}
		return c.ReceiveDone()
	}
	return await(w.ctx, func() error {
		for {
			if err := w.vm.do(w.ctx, proto.KindAnswer, head, exchange); !errors.Is(err, ErrInterrupted) {
				return err
			}
		}
	})
}
