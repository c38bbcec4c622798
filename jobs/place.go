package jobs

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// maxAsked bounds how many runners one placement asks, unless more report room.
const maxAsked = 8

// place has a runner claim a sandbox. It returns nil if the ledger is worth reading again.
func (b *Backend) place(ctx context.Context, t *ledger.Entry) error {
	fleet, err := b.Ledger.Fleet(ctx)
	if err != nil {
		return err
	}
	serving := fleet.Serving(t.Queue)
	if serving.Largest() < t.Memory {
		return errorf(ErrNoRoom, "no room for sandbox %q: %s", t.VM.ID, whyWaiting(t, fleet))
	}

	asking, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	var silent ledger.Fleet
	for r := range askInTurn(asking, candidates(serving, t.Memory), b.offerSandbox(t)) {
		switch {
		case r.err != nil:
			silent = append(silent, r.runner)
		case r.answer == queue.Yes:
			return nil
		case r.answer == queue.Capped:
			return errorf(ErrNoRoom, "no room for sandbox %q: owner %s has as many VMs as one owner may", t.VM.ID, t.Owner)
		}
	}
	if now, err := b.reread(ctx, t); err != nil || now.Round != t.Round {
		return err // a slow runner has claimed it, or another server has placed it in the last room
	}
	if len(silent) > 0 {
		if err := b.checkNATS(ctx); err != nil {
			return err
		}
	}
	if silent.HasRoom(t.Memory) {
		return errorf(ErrUnavailable, "cannot start sandbox %q: no answer from %s, and no other runner on queue %s has room",
			t.VM.ID, nameRunners(silent), t.Queue)
	}
	return errorf(ErrNoRoom, "no room for sandbox %q: no runner on queue %s has %s and a VM free", t.VM.ID, t.Queue, schemas.Size(t.Memory))
}

// candidates puts the emptiest runners first. It keeps some full ones, since
// their reports may be a moment old.
func candidates(runners ledger.Fleet, memory int64) ledger.Fleet {
	free := func(r schemas.Runner) int64 { return r.FreeMemoryBytes * int64(min(r.MaxVMs-r.VMs, 1)) }
	rand.Shuffle(len(runners), func(i, j int) { runners[i], runners[j] = runners[j], runners[i] })
	slices.SortStableFunc(runners, func(a, b schemas.Runner) int { return cmp.Compare(free(b), free(a)) })
	for i, runner := range runners {
		if i >= maxAsked && free(runner) < memory {
			return runners[:i]
		}
	}
	return runners
}

// offerSandbox returns the call that asks one runner. Its Yes means that the
// sandbox is claimed, by that runner or another.
func (b *Backend) offerSandbox(t *ledger.Entry) func(context.Context, schemas.Runner) (queue.Answer, error) {
	return func(ctx context.Context, runner schemas.Runner) (queue.Answer, error) {
		for {
			answer, err := b.Queue.Place(ctx, runner.Name, queue.Placement{Ticket: t.Ticket(), Memory: t.Memory})
			if answer != queue.Later {
				return answer, err
			}
			// Its claim for another caller may be about to succeed, or be stuck without Redis.
			if now, err := b.reread(ctx, t); err != nil || now.Round != t.Round {
				return queue.Yes, err
			}
			time.Sleep(10 * time.Millisecond)
		}
	}
}

func nameRunners(runners ledger.Fleet) string {
	const shown = 3
	var names []string
	for _, r := range runners {
		names = append(names, r.Name)
	}
	switch slices.Sort(names); {
	case len(names) == 1:
		return "runner " + names[0]
	case len(names) > shown:
		return fmt.Sprintf("runners %s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return "runners " + strings.Join(names, ", ")
}
