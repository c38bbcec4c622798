package jobs

import (
	"context"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// SleepSandbox returns once a sandbox has gone to sleep, even if it was in use. Another call may have woken it by then.
func (s *Service) SleepSandbox(ctx context.Context, id string) (schemas.Sandbox, error) {
	box, err := s.sandboxWithTimeout(ctx, id)
	if err != nil {
		return schemas.Sandbox{}, err
	}
	return sandboxStatus(s.backend.sleep(ctx, box))
}

func (b *Backend) sleep(ctx context.Context, box *ledger.Entry) (_ *ledger.Entry, err error) {
	w := waker{Backend: b, began: time.Now()}
	for token := box.Token; token != "" && box.Token == token; {
		var answer queue.Answer
		if answer, err = w.call(ctx, box, queue.Sleep); err == nil {
			box, err = w.poll(ctx, box)
		}
		switch {
		case err != nil:
			return nil, err
		case answer == queue.Full:
			return nil, errorf(ErrFull, "sandbox %q stays awake: %s", box.VM.ID, box.Message)
		case answer == queue.Yes: // which is what a runner says to a verb that it does not know
			return nil, errorf(ErrConflict, "sandbox %q stays awake: its runner needs an upgrade to put it to sleep", box.VM.ID)
		}
	}
	if box.State == ledger.Lost {
		return nil, lostError(box)
	}
	return box, nil
}
