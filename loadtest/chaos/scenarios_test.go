package chaos

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/loadtest/fleet"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestReplicatedStores(t *testing.T) {
	ctx, r := started(t)
	t.Run("a killed runner's task goes on from its last snapshot", func(t *testing.T) {
		for _, v := range killAfterSnapshots(ctx, t, r) {
			t.Error(v)
		}
	})
	t.Run("a thawed runner changes nothing", func(t *testing.T) {
		for _, v := range freezeAndThaw(ctx, t, r) {
			t.Error(v)
		}
	})
	must(t, r.fleet.Runners[0].Start(ctx))
	t.Run("a task that has failed for good can be inspected and retried", func(t *testing.T) { failAndRetry(ctx, t, r) })
	t.Run("a failover keeps an acknowledged write", func(t *testing.T) { failOver(ctx, t, r) })
}

func failAndRetry(ctx context.Context, t *testing.T, r *run) {
	a := r.open(Scenario{OverNATS: true, Plan: worker.Plan{Steps: 4, CheckpointEvery: 1, Behaviour: worker.Fails, At: 2}})
	r.users.launch(a)
	r.users.wait()
	// Its work message is gone by now, and so is a node that held its history.
	must(t, r.fleet.AwaitIdle(ctx))
	r.fleet.NATS[0].Kill()
	defer func() { must(t, r.fleet.NATS[0].Start(ctx)) }()

	eventually(ctx, t, func() error { return r.inspect(ctx) })
	must(t, r.users.followOutput(ctx, a))
	for _, v := range Check(r.history) {
		t.Error(v)
	}
	if a.Status.State != schemas.StateFailed || len(a.State) != 2 || len(newTranscript(a.FollowedOutput).of(1)) != 3 {
		t.Fatalf("it is %s with the state %v and the output %v; want it failed after two steps", a.Status.State, a.State, a.FollowedOutput)
	}

	eventually(ctx, t, func() error { // the client does not repeat a retry by itself
		_, err := r.api.Retry(ctx, a.ID, schemas.Overrides{Env: map[string]string{worker.FixVariable: "yes"}})
		if errors.Is(err, client.ErrConflict) { // an earlier one has counted
			return nil
		}
		return err
	})
	status, err := r.api.Wait(ctx, a.ID)
	must(t, err)
	steps, err := r.state(ctx, a.ID)
	if err != nil || status.State != schemas.StateSucceeded || len(steps) != 4 || !steps.Extends(a.State) {
		t.Errorf("after the retry it is %s (%s) with the state %v, %v; want %v continued", status.State, status.Message, steps, err, a.State)
	}
}

// failOver gives a write every chance to be lost: one replica is away, and it
// comes back just as the primary dies. One Sentinel is silent throughout.
func failOver(ctx context.Context, t *testing.T, r *run) {
	old, err := r.fleet.Primary(ctx)
	must(t, err)
	laggard := replicasOf(r, old)[0]
	away := cutOff(r, fleet.Host{laggard})
	accepted := submitUnserved(ctx, t, r, "kept")

	silent := r.fleet.Sentinels[0]
	silent.Freeze()
	old.Kill()
	away()
	submitUnserved(ctx, t, r, "later")
	wantKept(ctx, t, r, accepted)

	silent.Thaw()
	must(t, old.Start(ctx))
	must(t, r.fleet.AwaitRedis(ctx))
	if now, err := r.fleet.Primary(ctx); err != nil || now == old {
		t.Fatalf("%s was not replaced: %v", old.Name, err)
	}
	wantKept(ctx, t, r, accepted)
}

func replicasOf(r *run, primary *fleet.Node) []*fleet.Node {
	return slices.DeleteFunc(slices.Clone(r.fleet.Redis), func(n *fleet.Node) bool { return n == primary })
}

// cutOff cuts some nodes from all others. What was sent meanwhile is lost.
func cutOff(r *run, nodes fleet.Host) (heal func()) {
	links := r.fleet.Links(nodes.Leaves)
	for _, l := range links {
		l.Cut()
	}
	return func() {
		for _, l := range links {
			l.Reset()
			l.Heal()
		}
	}
}

// submitUnserved makes a record in the ledger that nothing will change.
func submitUnserved(ctx context.Context, t *testing.T, r *run, id string) schemas.Status {
	t.Helper()
	accepted, err := r.api.Submit(ctx, schemas.Task{ID: id, Image: "unused", Queue: "unserved"})
	must(t, err)
	return accepted
}

// wantKept goes by the time of creation, since the queue would bring back a task that the ledger had lost.
func wantKept(ctx context.Context, t *testing.T, r *run, accepted schemas.Status) {
	t.Helper()
	if status, err := r.api.Status(ctx, accepted.ID); err != nil || !status.CreatedAt.Equal(accepted.CreatedAt) {
		t.Errorf("the task is now %+v, %v; want the one created at %s", status, err, accepted.CreatedAt)
	}
}
