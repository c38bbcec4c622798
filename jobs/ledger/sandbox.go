package ledger

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Sandboxes have ids of their own. No task's id holds a colon, and no
// incarnation a hyphen, so these keep the two kinds apart.
const (
	sandboxPrefix = "sandbox:"
	sandboxScope  = "sandbox-"
)

// The states of a sandbox that has no VM. With one, it is running, as a task is.
const (
	Sleeping = schemas.State(schemas.SandboxSleeping)
	Lost     = schemas.State(schemas.SandboxLost)
)

// OutcomeSlept ends the attempt of a sandbox whose files are saved.
const OutcomeSlept schemas.Outcome = "slept"

// SandboxKey is the id of a sandbox's record.
func SandboxKey(id string) string { return sandboxPrefix + id }

// Sandbox is what a sandbox's record has beyond a task's.
type Sandbox struct {
	Settings
	// Seed holds the files that it starts with, if it was made from a task that had any.
	Seed *Seed `json:"seed,omitempty"`
	// Address is where its runner serves it, once it can run a command.
	Address string `json:"address,omitempty"`
	// Opened is set once it has had an address.
	Opened bool `json:"opened,omitempty"`
	// SavedAt is when the files of its checkpoint were read.
	SavedAt time.Time `json:"saved_at,omitzero"`
}

// Settings are the fields of a sandbox's spec that a task's lacks.
type Settings struct {
	FromTask        string             `json:"from_task,omitempty"`
	Start           bool               `json:"start,omitempty"`
	CheckpointEvery schemas.Interval   `json:"checkpoint_every,omitempty"`
	IdleTimeout     schemas.Duration   `json:"idle_timeout"`
	OnIdle          schemas.IdlePolicy `json:"on_idle"`
}

// WithDefaults fills in what is not set, as a field is not in records older than it.
func (s Settings) WithDefaults() Settings {
	s.CheckpointEvery = cmp.Or(s.CheckpointEvery, schemas.DefaultCheckpointEvery)
	s.IdleTimeout = cmp.Or(s.IdleTimeout, schemas.DefaultIdleTimeout)
	s.OnIdle = cmp.Or(s.OnIdle, schemas.IdleSleep)
	return s
}

// Seed names a task's saved files.
type Seed struct {
	Incarnation string         `json:"incarnation"`
	Files       checkpoint.Ref `json:"files"`
	// Secrets are the task's. Its files may hold their values, even if the sandbox has other secrets.
	Secrets []string `json:"secrets,omitempty"`
}

// SandboxStatus is the sandbox as users see it.
func (t *Task) SandboxStatus() schemas.Sandbox {
	settings := t.Sandbox.WithDefaults()
	spec := schemas.SandboxSpec{
		FromTask: settings.FromTask, Start: settings.Start,
		CheckpointEvery: settings.CheckpointEvery, IdleTimeout: settings.IdleTimeout, OnIdle: settings.OnIdle,
	}
	s := schemas.Sandbox{
		ID: t.Spec.ID, State: schemas.SandboxState(t.State), Message: t.Message, Tags: map[string]string{},
		Checkpoint: t.Checkpoint, Spec: spec.WithMachine(t.Spec), ImageDigest: t.ImageDigest, CreatedAt: t.CreatedAt,
	}
	if t.Checkpoint != nil {
		s.SavedAt = cmp.Or(t.Sandbox.SavedAt, t.Checkpoint.Time)
	}
	if maps.Copy(s.Tags, t.Tags); t.last() != nil {
		s.Runner, s.Driver = t.last().Runner, t.last().Driver
	}
	return s
}

// CreateSandbox records a sandbox, asleep. The machine has an id and its defaults,
// and may come with its image already pinned. The same id and spec again is the
// same sandbox, which is then returned with created false.
func (l *Ledger) CreateSandbox(ctx context.Context, machine schemas.Task, imageDigest string, sandbox Sandbox) (_ *Task, created bool, _ error) {
	incarnation := NewToken()
	t, err := l.update(ctx, SandboxKey(machine.ID), whole, func(tx *txn) error {
		switch {
		case tx.exists() && tx.Spec.Equal(machine) && tx.Sandbox.WithDefaults() == sandbox.WithDefaults():
			return errUnchanged
		case tx.exists():
			return conflict(fmt.Sprintf("id %q belongs to a sandbox with another spec: choose another id, or remove that sandbox", machine.ID))
		}
		tx.Record = Record{
			ID: SandboxKey(machine.ID), Incarnation: incarnation, Owner: machine.Owner, Queue: machine.Queue, Tags: machine.Tags,
			State: Sleeping, CreatedAt: tx.Now, EndedAt: tx.Now, Memory: int64(machine.Memory), ImageDigest: imageDigest, Sandbox: &sandbox,
		}
		tx.grows = true
		tx.setSpec(machine)
		return nil
	})
	return t, err == nil && t.Incarnation == incarnation, err
}

// Retag replaces a sandbox's tags with what edit makes of a copy.
func (l *Ledger) Retag(ctx context.Context, seen *Record, edit func(tags map[string]string) error) (*Task, error) {
	return l.manage(ctx, seen, func(tx *txn) error {
		tags := map[string]string{}
		maps.Copy(tags, tx.Tags)
		tx.Tags, tx.grows = tags, true
		return edit(tags)
	})
}

// RemoveSandbox forgets a sandbox, even one that runs: that claim is then fenced.
// It returns the record as it last was.
func (l *Ledger) RemoveSandbox(ctx context.Context, seen *Record) (*Task, error) {
	return l.manage(ctx, seen, func(tx *txn) error {
		tx.removes = true
		return nil
	})
}

// Open records that the claim's sandbox can run commands, and where.
func (c *Claim) Open(ctx context.Context, address string) error {
	_, err := c.write(ctx, func(tx *txn) error {
		tx.Sandbox.Address, tx.Sandbox.Opened = address, true
		return nil
	})
	return err
}

// Discard forgets the claim's sandbox.
func (c *Claim) Discard(ctx context.Context) error {
	_, err := c.write(ctx, func(tx *txn) error {
		tx.removes = true
		return nil
	})
	return err
}

// rest ends a sandbox's attempt. It is lost if it was in use and its files were not saved.
func (tx *txn) rest(e Ending) {
	tx.closeAttempt(e)
	tx.State, tx.Message, tx.EndedAt = Sleeping, e.Message, tx.Now
	if e.Outcome != OutcomeSlept && tx.Sandbox.Address != "" {
		tx.State = Lost
	}
	tx.Sandbox.Address = ""
	tx.Events++
}
