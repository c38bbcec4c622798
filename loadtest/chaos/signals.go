package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/loadtest/fleet"
	"github.com/rekindle-vm/rekindle/schemas"
)

// A signal is named after the way that it is sent, since the two keep no order between them.
const overHTTP, overNATS = "http", "nats"

var signalNames = []string{overHTTP, overNATS}

// Signal is one that a user sends. Its value is its index among its task's signals.
type Signal struct {
	Name string
	// Late is how long after the task is seen to wait for it. With zero, the user does not look.
	Late time.Duration `json:",omitempty"`
}

// randomSignals draws one for each receive.
func (r *run) randomSignals(random *rand.Rand, calls []worker.Call) (signals []Signal) {
	for _, call := range calls {
		if call.Verb == proto.Receive {
			late := between(random, time.Millisecond, r.longest(8*time.Second))
			signals = append(signals, Signal{call.Name, draw(random, []time.Duration{0, 0, late})})
		}
	}
	return signals
}

// sendSignals sends them in order, until the task has ended.
func (u *users) sendSignals(ctx context.Context, task *TaskHistory) error {
	for i, signal := range task.Signals {
		if signal.Late > 0 {
			if ended, err := u.awaitReceive(ctx, task.ID, signal.Name); ended || err != nil {
				return err
			}
			fleet.Sleep(ctx, signal.Late)
		}
		var err error
		if signal.Name == overNATS {
			_, err = u.publish(ctx, schemas.SignalSubject(task.ID, signal.Name), []byte(strconv.Itoa(i)), jetstream.WithMsgID(fmt.Sprint(task.ID, "/", i)))
		} else {
			_, err = u.run.api.Signal(ctx, task.ID, signal.Name, i)
		}
		if err != nil && !errors.Is(err, client.ErrConflict) {
			return fmt.Errorf("send signal %d: %w", i, err)
		}
	}
	return nil
}

func (u *users) awaitReceive(ctx context.Context, id, name string) (ended bool, _ error) {
	for fleet.Sleep(ctx, pollEvery/4) {
		status, err := u.run.api.Status(ctx, id)
		if err != nil || status.State.Final() || slices.ContainsFunc(status.WaitsFor, func(w schemas.Wait) bool { return w.Signal == name }) {
			return status.State.Final(), err
		}
	}
	return false, fmt.Errorf("it never waited for signal %s: %w", name, ctx.Err())
}
