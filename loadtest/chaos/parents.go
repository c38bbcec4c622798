package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/schemas"
)

// makeParent gives a scenario a call before each step. It keeps its snapshots and checkpoints.
func (r *run) makeParent(random *rand.Rand, s *Scenario) {
	if s.CancelAfter = 0; random.IntN(4) == 0 {
		s.CancelAfter = between(random, time.Second, r.longest(15*time.Second))
	}
	var spawns, fetches []worker.Call
	for i := range 1 + random.IntN(3) {
		key, child := fmt.Sprint("child-", i), r.randomChild(random, s.CancelAfter > 0)
		child.Key = key
		spawns = append(spawns, worker.Call{Verb: proto.Spawn, Name: key, Child: &child})
		fetches = append(fetches, worker.Call{Verb: proto.Fetch, Name: key})
	}
	calls := slices.Concat(spawns, []worker.Call{spawns[0], {Verb: proto.Wait}}, fetches)

	// A task gives up its VM only for a sleep of over 8 seconds.
	others := []worker.Call{{Verb: proto.Sleep, Duration: draw(random, []time.Duration{time.Second, r.longest(12 * time.Second)})}}
	for range 1 + random.IntN(4) {
		others = append(others, worker.Call{Verb: proto.Receive, Name: draw(random, signalNames)})
	}
	for _, call := range others {
		calls = slices.Insert(calls, random.IntN(len(calls)+1), call)
	}
	s.Signals = r.randomSignals(random, calls)
	// These would take a repeat of the last signal.
	for _, name := range signalNames {
		calls = append(calls, worker.Call{Verb: proto.Receive, Name: name, Duration: 100 * time.Millisecond})
	}
	s.Plan = worker.Plan{
		Calls: calls, Steps: len(calls), Pause: s.Plan.Pause / 8, CheckpointEvery: s.Plan.CheckpointEvery,
		Behaviour: draw(random, []worker.Behaviour{"", "", worker.Flakes}), At: 1 + random.IntN(len(calls)-1),
	}
}

// randomChild may hang if its parent is to be cancelled, so that only this can end it.
func (r *run) randomChild(random *rand.Rand, cancelled bool) worker.Plan {
	behaviours := []worker.Behaviour{"", "", "", worker.Fails, worker.Flakes}
	if cancelled {
		behaviours = []worker.Behaviour{"", worker.Hangs}
	}
	return worker.Plan{
		Recorder: r.recorderAddress(), Steps: 2, At: 1, CheckpointEvery: random.IntN(2),
		Pause: between(random, 20*time.Millisecond, r.longest(6*time.Second)/2), Behaviour: draw(random, behaviours),
	}
}

// holdsVM is true of a parent that cannot give up its VM while it waits.
func (s Scenario) holdsVM() bool { return s.Plan.Calls != nil && s.SnapshotEvery == schemas.Off }

// followChildren waits for the children of a task that has ended.
func (u *users) followChildren(ctx context.Context, parent *TaskHistory) (err error) {
	if parent.Children, err = u.run.discover(ctx, client.Filter{Parent: parent.ID}); err != nil {
		return fmt.Errorf("list its children: %w", err)
	}
	for _, child := range parent.Children {
		child.Parent = parent.ID
		if child.Plan.Behaviour == worker.Hangs && parent.Polls[len(parent.Polls)-1].State == schemas.StateFailed {
			child.CancelAfter = time.Nanosecond // the faults have ended its parent before its user could
		}
		if err := u.poll(ctx, child); err != nil {
			return fmt.Errorf("its child %s: %w", child.ID, err)
		}
	}
	return nil
}
