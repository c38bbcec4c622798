package jobs

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// CreateSandbox returns a sandbox once it can run a command. The same id and
// spec again is the same sandbox, woken if need be, and created is then false.
// A sandbox that cannot start for the first time is not kept.
func (s *Service) CreateSandbox(ctx context.Context, spec schemas.SandboxSpec) (_ schemas.Sandbox, created bool, _ error) {
	machine, digest, sandbox, err := s.plan(ctx, spec)
	if err != nil {
		return schemas.Sandbox{}, false, classify(err)
	}
	for {
		var t *ledger.Task
		err := promptly(ctx, "Redis", func(ctx context.Context) (err error) {
			t, created, err = s.backend.Ledger.CreateSandbox(ctx, machine, digest, sandbox)
			return err
		})
		if err != nil {
			return schemas.Sandbox{}, false, classify(err)
		}
		awake, err := s.backend.wake(ctx, t, true)
		switch {
		case err == nil:
			return awake.SandboxStatus(), created, nil
		case errors.Is(err, ErrNotFound) && !t.Sandbox.Opened && !created:
			continue // a rival creator failed, and took the record away
		}
		s.backend.forgetUnopened(context.WithoutCancel(ctx), t)
		return schemas.Sandbox{}, false, classify(err)
	}
}

// plan completes and checks a sandbox's spec.
func (s *Service) plan(ctx context.Context, spec schemas.SandboxSpec) (machine schemas.Task, imageDigest string, sandbox ledger.Sandbox, err error) {
	if spec.Owner, err = s.ownerFor(spec.Owner); err != nil {
		return machine, "", sandbox, err
	}
	if err := spec.Validate(); err != nil {
		return machine, "", sandbox, kindError{ErrInvalid, err}
	}
	sandbox.Settings = ledger.Settings{
		FromTask: spec.FromTask, Start: spec.Start, CheckpointEvery: spec.CheckpointEvery, IdleTimeout: spec.IdleTimeout, OnIdle: spec.OnIdle,
	}.WithDefaults()
	if machine = spec.Machine(); spec.FromTask != "" {
		task, err := s.task(ctx, spec.FromTask)
		if err != nil {
			return machine, "", sandbox, err
		}
		if machine = inherit(machine, task); machine.Image == task.Spec.Image {
			imageDigest = task.ImageDigest
		}
		if files := cmp.Or(task.FinalFiles, task.Files); files != "" {
			sandbox.Seed = &ledger.Seed{Incarnation: task.Incarnation, Files: files, Secrets: task.Spec.Secrets}
		}
	}
	if machine.ID == "" {
		machine.ID = schemas.NewID()
	}
	if err := machine.ValidateSubmitted(); err != nil {
		return machine, "", sandbox, kindError{ErrInvalid, err}
	}
	machine = machine.WithDefaults()
	return machine, imageDigest, sandbox, s.backend.keepBlobsPromptly(ctx, machine)
}

// keepBlobsPromptly bounds the time for each blob, since a sandbox may have many.
func (b *Backend) keepBlobsPromptly(ctx context.Context, machine schemas.Task) error {
	for _, digest := range machine.Blobs() {
		one := schemas.Task{Owner: machine.Owner, Files: map[string]schemas.File{"": {Blob: digest}}}
		if err := promptly(ctx, "the chunk store", func(ctx context.Context) error { return b.keepBlobs(ctx, one) }); err != nil {
			return err
		}
	}
	return nil
}

// inherit fills a sandbox's zero fields from the task that it is to debug.
func inherit(own schemas.Task, from *ledger.Task) schemas.Task {
	task := from.Spec
	own.Image, own.Owner, own.Queue = cmp.Or(own.Image, task.Image), cmp.Or(own.Owner, task.Owner), cmp.Or(own.Queue, task.Queue)
	own.Workdir, own.User, own.Input = cmp.Or(own.Workdir, task.Workdir), cmp.Or(own.User, task.User), task.Input
	own.VCPUs, own.Disk = cmp.Or(own.VCPUs, task.VCPUs), cmp.Or(own.Disk, task.Disk)
	own.Memory = cmp.Or(own.Memory, schemas.Size(from.Memory))
	if env := maps.Clone(task.Env); env != nil {
		maps.Copy(env, own.Env)
		own.Env = env
	}
	if own.Secrets == nil {
		own.Secrets = task.Secrets
	}
	if own.Persist.Folders == nil {
		own.Persist = task.Persist
	}
	if !own.Network.None && own.Network.Allow == nil {
		own.Network = task.Network
	}
	return own
}

// forgetUnopened removes a sandbox that has never run, unless it is starting now.
func (b *Backend) forgetUnopened(ctx context.Context, t *ledger.Task) {
	t, err := b.reread(ctx, t)
	if err == nil && !t.Sandbox.Opened {
		if err = b.Ledger.Remove(ctx, &t.Record); err == nil {
			b.sweepSoon(ctx, t)
		}
	}
	if err != nil && !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrConflict) {
		b.Log.Warn("leave a sandbox that never started to retention", "error", err)
	}
}

// sweepSoon frees a removed sandbox's chunks in the background, and closes the
// channel that it returns when it is done. What it fails to delete, the sweeper does.
func (b *Backend) sweepSoon(ctx context.Context, t *ledger.Task) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		if t.Round > 0 { // or it has never run, and has none
			_ = b.SweepChunks(ctx, t.Scope())
		}
	}()
	return done
}

// Sandbox returns a sandbox's status, without waking it.
func (s *Service) Sandbox(ctx context.Context, id string) (schemas.Sandbox, error) {
	return sandboxStatus(s.sandbox(ctx, id))
}

// Sandboxes returns a page of sandboxes, newest first.
func (s *Service) Sandboxes(ctx context.Context, f Filter) (schemas.SandboxPage, error) {
	f.Sandboxes = true
	found, next, err := s.list(ctx, f)
	page := schemas.SandboxPage{Sandboxes: make([]schemas.Sandbox, len(found)), Next: next}
	for i, t := range found {
		page.Sandboxes[i] = t.SandboxStatus()
	}
	return page, err
}

// RetagSandbox sets tags, and deletes those whose value is nil.
func (s *Service) RetagSandbox(ctx context.Context, id string, changes map[string]*string) (schemas.Sandbox, error) {
	t, err := s.sandbox(ctx, id)
	if err != nil {
		return schemas.Sandbox{}, err
	}
	return sandboxStatus(s.backend.Ledger.Retag(ctx, &t.Record, func(tags map[string]string) error {
		for key, value := range changes {
			if delete(tags, key); value != nil {
				tags[key] = *value
			}
		}
		if err := (schemas.Task{Image: t.Spec.Image, Tags: tags}).Validate(); err != nil {
			return kindError{ErrInvalid, err}
		}
		return nil
	}))
}

// RemoveSandbox deletes a sandbox, with its VM and its files.
func (s *Service) RemoveSandbox(ctx context.Context, id string) error {
	t, err := s.sandbox(ctx, id)
	if err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	if t, err = s.backend.Ledger.RemoveSandbox(ctx, &t.Record); err != nil {
		return classify(err)
	}
	// It is gone. The caller waits a moment for its room to be free again.
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if t.Token != "" {
		// A runner that misses this is fenced at its next renewal.
		_, _ = s.backend.Queue.CallSandbox(ctx, t.Token, queue.Drop)
	}
	select {
	case <-s.backend.sweepSoon(ctx, t):
	case <-ctx.Done():
	}
	return nil
}

// sandbox reads a sandbox of this view.
func (s *Service) sandbox(ctx context.Context, id string) (*ledger.Task, error) {
	t, err := s.backend.Ledger.Get(ctx, ledger.SandboxKey(id))
	if errors.Is(err, ErrNotFound) || err == nil && !s.owns(t.Owner) {
		return nil, errorf(ErrNotFound, "no such sandbox: %q", id)
	}
	return t, classify(err)
}

func sandboxStatus(t *ledger.Task, err error) (schemas.Sandbox, error) {
	if err != nil {
		return schemas.Sandbox{}, classify(err)
	}
	return t.SandboxStatus(), nil
}
