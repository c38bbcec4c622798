package ledger_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// model is what one task should look like, kept apart from the ledger.
type model struct {
	*fixture
	t      *testing.T
	random *rand.Rand
	id     string

	claims []*ledger.Claim // every claim ever made, of any incarnation
	owner  *ledger.Claim
	saved  string // the last acknowledged checkpoint
	final  schemas.State
}

// TestRandomHistories has users, owners and stale owners act in seeded random
// order, while events can and cannot be published.
func TestRandomHistories(t *testing.T) {
	f := open(t, "--appendfsync", "no")
	for seed := range uint64(12) {
		m := &model{fixture: f, t: t, random: rand.New(rand.NewPCG(seed, 0)), id: fmt.Sprint("seed-", seed)}
		m.admit(spec(m.id))
		steps := []func(*ledger.Entry){m.start, m.start, m.commit, m.commit, m.commit, m.finish, m.lapse, m.cancel, m.retry, m.reuse}
		for range 80 {
			f.events.down = m.random.IntN(4) == 0
			steps[m.random.IntN(len(steps))](must(f.Get(f.ctx, m.id)))
			m.verify()
		}
	}
}

func (m *model) start(task *ledger.Entry) {
	claim, err := m.Claim(m.ctx, task.Ticket(), claimant(task, time.Millisecond))
	if free := m.owner == nil && m.final == ""; free != (err == nil) {
		m.t.Fatalf("%s: claim gave %v while free is %v", m.id, err, free)
	}
	if err == nil {
		if string(claim.State) != m.saved {
			m.t.Fatalf("%s: resumed from %q, want %q", m.id, claim.State, m.saved)
		}
		m.claims, m.owner = append(m.claims, claim), claim
	}
}

// asSomeClaim writes as the newest claim or a random one, and reports whether it got through.
func (m *model) asSomeClaim(write func(*ledger.Claim) error) bool {
	if len(m.claims) == 0 {
		return false
	}
	claim := m.claims[min(m.random.IntN(2*len(m.claims)), len(m.claims)-1)]
	err := write(claim)
	if claim == m.owner && err != nil || claim != m.owner && !errors.Is(err, ledger.ErrFenced) {
		m.t.Fatalf("%s: a write gave %v while owning is %v", m.id, err, claim == m.owner)
	}
	return err == nil
}

func (m *model) commit(*ledger.Entry) {
	value := fmt.Sprint(m.random.Int())
	if m.asSomeClaim(func(c *ledger.Claim) error { return c.Checkpoint(m.ctx, []byte(value), checkpoint.Ref(value)) }) {
		m.saved = value
	}
}

func (m *model) finish(*ledger.Entry) {
	outcomes := []schemas.Outcome{"succeeded", "exit", "oom", "oom", "drained", "stalled"}
	var task *ledger.Entry
	if m.asSomeClaim(func(c *ledger.Claim) (err error) {
		task, err = c.Finish(m.ctx, ledger.Ending{Outcome: outcomes[m.random.IntN(len(outcomes))]})
		return err
	}) {
		m.settle(task)
	}
}

func (m *model) lapse(*ledger.Entry) {
	if m.owner != nil {
		m.settle(m.expire(m.id))
	}
}

func (m *model) cancel(task *ledger.Entry) {
	if task = must(m.Cancel(m.ctx, &task.Record)); m.owner == nil && m.final == "" {
		m.final = schemas.StateCancelled
	} else if m.owner != nil && must(m.Renew(m.ctx, time.Millisecond, m.owner))[0] != ledger.LeaseCancelling {
		m.t.Fatalf("%s: the owner was not told of the cancellation: %+v", m.id, task.Record)
	}
}

func (m *model) settle(task *ledger.Entry) {
	if m.owner = nil; task.State.Final() {
		m.final = task.State
	}
}

// retry also corrects a task that awaits a runner.
func (m *model) retry(task *ledger.Entry) {
	_, err := m.Retry(m.ctx, &task.Record, schemas.Overrides{Timeout: task.TaskSpec.Timeout + 1})
	correctable := task.AwaitsRunner() && task.Stored == nil
	if may := m.final == schemas.StateFailed || m.final == schemas.StateCancelled || correctable; may != (err == nil) {
		m.t.Fatalf("%s: retry of a %s task gave %v", m.id, task.State, err)
	} else if may {
		m.final = ""
	}
}

func (m *model) reuse(task *ledger.Entry) {
	if err := m.Remove(m.ctx, &task.Record); (m.final != "") != (err == nil) {
		m.t.Fatalf("%s: removal of a %s task gave %v", m.id, task.State, err)
	} else if err == nil {
		m.final, m.saved = "", ""
	}
	m.admit(spec(m.id))
}

func (m *model) verify() {
	r, state, err := m.State(m.ctx, m.id)
	check(err)
	if string(state) != m.saved || string(r.Files) != m.saved {
		m.t.Fatalf("%s: state %q and files %q, want %q", m.id, state, r.Files, m.saved)
	}
	if r.State.Final() != (m.final != "") || m.final != "" && r.State != m.final || (r.State == schemas.StateRunning) != (m.owner != nil) {
		m.t.Fatalf("%s: is %s, want final %q and running %v", m.id, r.State, m.final, m.owner != nil)
	}
	listed, _, err := m.List(m.ctx, ledger.Filter{State: r.State, Limit: 1})
	if err != nil || len(listed) != 1 || listed[0].ID != m.id {
		m.t.Fatalf("%s: not the newest %s task: %v", m.id, r.State, err)
	}
	if m.Publish(m.ctx, m.id) != nil {
		return
	}
	events := m.events.of(r.Incarnation)
	for i, e := range events {
		if e.Seq != int64(i+1) {
			m.t.Fatalf("%s: event %d has seq %d", m.id, i+1, e.Seq)
		}
	}
	if int64(len(events)) != r.Events || r.State.Final() != events[len(events)-1].Type.Final() {
		m.t.Fatalf("%s: is %s with %d events, but published %+v", m.id, r.State, r.Events, events)
	}
}
