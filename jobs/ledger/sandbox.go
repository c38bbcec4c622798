package ledger

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/schemas"
)

// A sandbox may have the same id as a task. No task's id holds a colon, and no
// incarnation a hyphen, so these prefixes keep their keys and their files apart.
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

// SandboxID undoes SandboxKey.
func (r *Record) SandboxID() string { return strings.TrimPrefix(r.ID, sandboxPrefix) }

// Sandbox is the part of a record that only a sandbox has.
type Sandbox struct {
	// SandboxSpec has its VM's fields only in an [Entry] that was read with its large parts.
	schemas.SandboxSpec
	// Seed holds the files that it starts with, if it was made from a task that had any.
	Seed *Seed `json:"seed,omitempty"`
	// Address is where its runner serves it, once it can run a command.
	Address string `json:"address,omitempty"`
	// HasRun is set once it has had an address.
	HasRun bool `json:"opened,omitempty"`
	// SavedAt is when the files of its checkpoint were read.
	SavedAt time.Time `json:"saved_at,omitzero"`
	// FirstSpec is the sum of the spec that it was created with, once that has been changed.
	FirstSpec string `json:"first_spec,omitempty"`
	Key       Key    `json:"key,omitempty"`

	// Family is the scope that it shares with its parent and its forks, if it has had any.
	Family *checkpoint.Scope `json:"family,omitempty"`
	// Writer replaces the claim's token in the names of new objects, once the attempt has been forked.
	Writer     string `json:"writer,omitempty"`
	ForkedFrom string `json:"forked_from,omitempty"`

	Extras
}

// Extras are the settings of a sandbox that only E2B's API makes.
type Extras struct {
	Timer Timer `json:"timer,omitzero"`
	// Template is what its maker asked for, by E2B's name.
	Template string `json:"template,omitempty"`
	// AllPortsPublic opens the URLs of all ports, but those that run code.
	AllPortsPublic bool `json:"all_ports_public,omitempty"`
	// HostHeader replaces the Host of the requests to its ports. ${PORT} in it is the port.
	HostHeader string `json:"host_header,omitempty"`
	// Kept marks a fork that is only there to be forked. It never wakes, and outlasts the retention.
	Kept bool `json:"kept,omitempty"`
}

func (r *Record) kept() bool { return r.Sandbox != nil && r.Sandbox.Kept }

// MarshalJSON leaves out the VM's fields. They can be large, so they are stored
// once, beside the record, which every change rewrites.
func (s Sandbox) MarshalJSON() ([]byte, error) {
	type fields Sandbox
	s.SetVM(schemas.VMSpec{})
	return json.Marshal(fields(s))
}

// Seed names a task's saved files.
type Seed struct {
	Incarnation string         `json:"incarnation"`
	Files       checkpoint.Ref `json:"files"`
	// Secrets are the task's. Its files may hold their values, even if the sandbox has other secrets.
	Secrets []string `json:"secrets,omitempty"`
}

const wokeWithFiles = "woke with its saved files, and without its processes"

// SandboxStatus is the sandbox as users see it.
func (e *Entry) SandboxStatus() schemas.Sandbox {
	s := schemas.Sandbox{
		ID: e.VM.ID, State: schemas.SandboxState(e.State), Message: e.Message, Advice: e.sandboxAdvice(), Tags: map[string]string{},
		Checkpoint: e.Checkpoint, Spec: e.Sandbox.SandboxSpec, ImageDigest: e.ImageDigest, CreatedAt: e.CreatedAt,
		ForkedFrom: e.Sandbox.ForkedFrom, TimeoutAt: e.Sandbox.Timer.End, AllPortsPublic: e.Sandbox.AllPortsPublic,
	}
	if e.Checkpoint != nil {
		s.SavedAt = cmp.Or(e.Sandbox.SavedAt, e.Checkpoint.Time)
	}
	maps.Copy(s.Tags, e.Tags)
	if last := e.last(); last != nil {
		s.Runner, s.Driver, s.BeganWith = last.Runner, last.Driver, last.BeganWith
		if s.Message == "" && last.Fallback != "" { // the progress of a pull may have taken its place
			s.Message = last.Fallback + "; " + wokeWithFiles
		}
	}
	return s
}

// NewSandbox is a valid sandbox that has yet to be recorded.
type NewSandbox struct {
	// Spec has an id, and its defaults filled in.
	Spec   schemas.SandboxSpec
	Extras Extras
	// The rest comes from the task that it is made from, if any.
	Input       json.RawMessage
	ImageDigest string
	Source      ImageSource
	Seed        *Seed
}

// VM returns the spec of the sandbox's VM.
func (n NewSandbox) VM() schemas.VMSpec {
	vm := n.Spec.VM().WithDefaults()
	vm.Input = n.Input
	return vm
}

// CreateSandbox records a sandbox, asleep. The same id and spec again is the
// same sandbox, which is then returned with created false.
func (l *Ledger) CreateSandbox(ctx context.Context, n NewSandbox) (_ *Entry, created bool, _ error) {
	if n.Extras != (Extras{}) {
		if err := l.requireFormat(ctx, "E2B's API"); err != nil {
			return nil, false, err
		}
	}
	vm, incarnation := n.VM(), NewToken()
	if vm.Sources() != nil {
		if err := l.requireUpgrade(ctx, "another task's files"); err != nil {
			return nil, false, err
		}
	}
	e, err := l.update(ctx, SandboxKey(vm.ID), largeFields, func(tx *txn) error {
		switch {
		case tx.exists() && (tx.Sandbox.Equal(n.Spec) && tx.VM.Equal(vm) || tx.Sandbox.FirstSpec == tx.sum(n.Spec, vm)):
			return errUnchanged
		case tx.exists():
			return conflict(fmt.Sprintf("id %q belongs to a sandbox with another spec: choose another id, or remove that sandbox", vm.ID))
		}
		tx.createSandbox(n, incarnation)
		return nil
	})
	return e, err == nil && e.Incarnation == incarnation, err
}

func (tx *txn) createSandbox(n NewSandbox, incarnation string) {
	vm := n.VM()
	tx.Record = Record{
		ID: SandboxKey(vm.ID), Incarnation: incarnation, Owner: vm.Owner, Queue: vm.Queue, Tags: vm.Tags,
		State: Sleeping, CreatedAt: tx.Now, EndedAt: tx.Now, Memory: int64(vm.Memory), ImageDigest: n.ImageDigest, Source: n.Source,
		Sandbox: &Sandbox{SandboxSpec: n.Spec, Seed: n.Seed, Extras: n.Extras},
	}
	tx.VM, tx.grows = vm, true
	tx.storeSpec(vm)
	tx.ensureKey()
}

func (tx *txn) sum(spec schemas.SandboxSpec, vm schemas.VMSpec) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(tx.encode(spec)+tx.encode(vm))))
}

// ChangeSandbox applies a valid change. What it would make invalid is a [*schemas.FieldError].
func (l *Ledger) ChangeSandbox(ctx context.Context, seen *Record, change schemas.SandboxChange) (*Entry, error) {
	return l.updateIncarnation(ctx, seen, func(tx *txn) error {
		box := tx.Sandbox
		box.FirstSpec = cmp.Or(box.FirstSpec, tx.sum(box.SandboxSpec, tx.VM))
		box.IdleTimeout = cmp.Or(change.IdleTimeout, box.IdleTimeout)
		if change.PublicPorts != nil {
			box.PublicPorts, box.AllPortsPublic = change.PublicPorts, false
		}
		if change.Network != nil {
			box.Network, tx.VM.Network = *change.Network, *change.Network
			tx.storeSpec(tx.VM)
		}
		tx.Tags, tx.grows = changeTags(tx.Tags, change.Tags), true
		return cmp.Or(schemas.ValidateTags(tx.Tags), box.Validate())
	})
}

func changeTags(old map[string]string, changes map[string]*string) map[string]string {
	tags := map[string]string{}
	maps.Copy(tags, old)
	for key, value := range changes {
		if delete(tags, key); value != nil {
			tags[key] = *value
		}
	}
	return tags
}

// RemoveSandbox deletes a sandbox, even one that runs: that claim is then fenced.
// It returns the record as it last was.
func (l *Ledger) RemoveSandbox(ctx context.Context, seen *Record) (*Entry, error) {
	return l.updateIncarnation(ctx, seen, func(tx *txn) error {
		tx.removes = true
		return nil
	})
}

// SetAddress records that the claim's sandbox can run commands, and where.
func (c *Claim) SetAddress(ctx context.Context, address string) error {
	_, err := c.write(ctx, func(tx *txn) error {
		tx.Sandbox.Address, tx.Sandbox.HasRun = address, true
		tx.Sandbox.Timer.start(tx.Now)
		return nil
	})
	return err
}

// Remove deletes the claim's sandbox.
func (c *Claim) Remove(ctx context.Context) error {
	_, err := c.write(ctx, func(tx *txn) error {
		tx.removes = true
		return nil
	})
	return err
}

// finishSandbox ends a sandbox's attempt. The sandbox is lost if it was in use and its files were not saved.
func (tx *txn) finishSandbox(ending Ending) {
	tx.closeAttempt(ending)
	tx.State, tx.Message, tx.EndedAt = Sleeping, ending.Message, tx.Now
	// A snapshot that it took as it left is its newest state, however the attempt ended.
	if inUse := tx.Sandbox.Address != ""; inUse && !tx.last().Snapshotted {
		if tx.Stored, tx.Dropped = nil, ""; ending.Outcome != OutcomeSlept {
			tx.State = Lost
		}
	}
	if tx.Sandbox.Address, tx.Sandbox.Writer = "", ""; tx.Stored == nil {
		tx.Memory = int64(tx.VM.Memory)
	}
	tx.Events++
}

// ShrinkSandbox takes a sleeping sandbox back to its first grant, at the cost of its snapshot.
func (l *Ledger) ShrinkSandbox(ctx context.Context, box *Entry) error {
	_, err := l.updateIncarnation(ctx, &box.Record, func(tx *txn) error {
		if tx.Round != box.Round {
			return errUnchanged
		}
		if tx.Memory = int64(box.VM.Memory); tx.Stored != nil {
			tx.Stored, tx.Dropped = nil, fmt.Sprintf("needs %s, which no runner has", schemas.Size(box.Memory))
		}
		return nil
	})
	return err
}
