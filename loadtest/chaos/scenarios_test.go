package chaos

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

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

// failOver gives a write every chance to be lost: one replica is away, and the
// primary dies as soon as the write is acknowledged.
func failOver(ctx context.Context, t *testing.T, r *run) {
	old, err := r.fleet.Primary(ctx)
	must(t, err)
	task := schemas.Task{ID: "kept", Image: "unused", Queue: "unserved"}

	laggard := r.fleet.Redis[slices.IndexFunc(r.fleet.Redis, func(n *fleet.Node) bool { return n != old })]
	laggard.Freeze()
	hurried, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if _, err := r.api.Submit(hurried, task); err == nil {
		t.Error("a task was accepted that a promotable replica does not have")
	}
	laggard.Thaw()
	accepted, err := r.api.Submit(ctx, task)
	must(t, err)
	old.Kill()

	eventually(ctx, t, func() error {
		promoted, err := r.fleet.Primary(ctx)
		if err != nil {
			return err
		}
		return r.fleet.OnRedis(promoted, func(c *redis.Client) error { return c.Ping(ctx).Err() })
	})
	must(t, old.Start(ctx))
	must(t, r.fleet.AwaitRedis(ctx))
	if now, err := r.fleet.Primary(ctx); err != nil || now == old {
		t.Fatalf("%s was not replaced: %v", old.Name, err)
	}
	if status, err := r.api.Status(ctx, task.ID); err != nil || !status.CreatedAt.Equal(accepted.CreatedAt) {
		t.Errorf("after the failover the task is %+v, %v; want the one created at %s", status, err, accepted.CreatedAt)
	}
}
