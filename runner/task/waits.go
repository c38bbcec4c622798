package task

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner/attempt"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// A wait that holds a VM asks the ledger less and less often.
const fastestPoll, slowestPoll = 25 * time.Millisecond, time.Second

func (r *requests) receive(ctx context.Context, w io.Writer, id proto.RequestID, request proto.Request) error {
	if err := schemas.ValidateSignalName(request.Name); err != nil {
		return err
	}
	if name, found := r.Mask.Find([]byte(request.Name)); found {
		return fmt.Errorf("the name holds the value of secret %s, which must not be stored", name)
	}
	var signal json.RawMessage
	wait := ledger.Wait{Wait: schemas.Wait{Signal: request.Name, Until: deadline(request)}, Taken: request.Taken}
	err := r.await(ctx, id, wait, func(w ledger.Wait) (_ ledger.Wait, over bool, err error) {
		signal, err = r.Claim.Signal(ctx, w.Signal, w.Taken)
		return w, signal != nil, err
	})
	if err == nil {
		_, err = w.Write(append(signal, '\n'))
	}
	return err
}

func (r *requests) sleep(ctx context.Context, id proto.RequestID, request proto.Request) error {
	if request.Timeout == nil {
		return nil
	}
	until := deadline(request)
	defer r.setWait(id, nil)
	r.setWait(id, &ledger.Wait{Wait: schemas.Wait{Until: until}})
	for time.Now().Before(until) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Until(until)):
		}
	}
	return nil
}

// deadline is on this host's clock, from which the guest's may differ. It is zero if there is none.
func deadline(request proto.Request) time.Time {
	if request.Timeout == nil {
		return time.Time{}
	}
	return time.Now().Add(max(*request.Timeout, 0)).UTC()
}

// await polls until a wait is over. It looks once more when the time is up, since
// the task may have had no VM at that time, and what came before it must count.
func (r *requests) await(ctx context.Context, id proto.RequestID, wait ledger.Wait, poll func(ledger.Wait) (left ledger.Wait, over bool, _ error)) error {
	defer r.setWait(id, nil)
	for pause := fastestPoll; ; pause = min(2*pause, slowestPoll) {
		over, late := false, !wait.Until.IsZero() && !time.Now().Before(wait.Until)
		left, err := attempt.RetryValue(ctx, func() (left ledger.Wait, err error) {
			left, over, err = poll(wait)
			return left, err
		})
		if err != nil || over {
			return err
		} else if late {
			return vm.ErrTimedOut
		}
		wait = left
		if r.setWait(id, &wait); !wait.Until.IsZero() {
			pause = min(pause, time.Until(wait.Until))
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
		if err := r.limiter.Wait(ctx); err != nil {
			return err
		}
	}
}

// setWait says what a request waits for. Nil is nothing.
func (r *requests) setWait(id proto.RequestID, wait *ledger.Wait) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if wait == nil {
		delete(r.waits, id)
		return
	}
	r.waits[id] = *wait
	select {
	case r.began <- struct{}{}:
	default:
	}
}
