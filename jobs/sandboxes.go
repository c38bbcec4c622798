package jobs

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// CreateSandbox returns a sandbox once it can run a command. The same id and
// spec again is the same sandbox, woken if need be, and created is then false.
// A sandbox that cannot start for the first time is not kept.
func (s *Service) CreateSandbox(ctx context.Context, spec schemas.SandboxSpec) (_ schemas.Sandbox, created bool, _ error) {
	box, created, err := s.CreateSandboxWith(ctx, spec, ledger.Extras{})
	status, err := sandboxStatus(box, err)
	return status, created, err
}

// CreateSandboxWith is CreateSandbox with the settings that a spec does not have.
func (s *Service) CreateSandboxWith(ctx context.Context, spec schemas.SandboxSpec, extras ledger.Extras) (_ *ledger.Entry, created bool, _ error) {
	sandbox, err := s.prepareSandbox(ctx, spec)
	if err != nil {
		return nil, false, classify(err)
	}
	ctx, end := s.backend.Telemetry.Sandbox(ctx, "create", sandbox.Spec.ID)
	defer end()
	for sandbox.Extras = extras; ; {
		var box *ledger.Entry
		err := withStoreTimeout(ctx, "Redis", func(ctx context.Context) (err error) {
			box, created, err = s.backend.Ledger.CreateSandbox(ctx, sandbox)
			return err
		})
		if err != nil {
			return nil, false, classify(err)
		}
		awake, err := s.backend.start(ctx, box)
		if !errors.Is(err, ErrNotFound) || box.Sandbox.HasRun || created { // or a concurrent call failed to start it, and removed the record
			return awake, created && err == nil, classify(err)
		}
	}
}

// start wakes a sandbox that has just been recorded, and removes it if it has never run and cannot.
func (b *Backend) start(ctx context.Context, box *ledger.Entry) (*ledger.Entry, error) {
	awake, err := b.wake(ctx, box, revive)
	if err != nil && !box.Sandbox.Kept {
		b.removeIfNeverRun(context.WithoutCancel(ctx), box)
	}
	return awake, err
}

// prepareSandbox checks a sandbox's spec, and completes it from its task and the defaults.
func (s *Service) prepareSandbox(ctx context.Context, spec schemas.SandboxSpec) (n ledger.NewSandbox, err error) {
	if spec.Owner, err = s.ownerFor(spec.Owner); err != nil {
		return n, err
	}
	if err := spec.Validate(); err != nil {
		return n, kindError{ErrInvalid, err}
	}
	if spec.ID == "" {
		spec.ID = schemas.NewID()
	}
	n.Spec = spec
	if spec.FromTask != "" {
		task, err := s.task(ctx, spec.FromTask)
		if err != nil {
			return n, err
		}
		n = inherit(spec, task)
	}
	n.Spec = n.Spec.WithDefaults()
	vm := n.VM()
	if err := cmp.Or(vm.ValidateSubmitted(), n.Spec.Validate()); err != nil {
		return n, kindError{ErrInvalid, err}
	}
	if n.Source.Ref == "" {
		if err := s.checkImageOf(ctx, vm); err != nil {
			return n, err
		}
	}
	succeeded := func(r *ledger.Record) bool { return r.Owner == vm.Owner && r.State == schemas.StateSucceeded }
	if err := s.backend.checkNeeds(ctx, vm.Sources(), succeeded); errors.Is(err, errUnknownNeed) {
		return n, errorf(ErrInvalid, "files: a sandbox takes files only from its owner's tasks that have succeeded; check on %s", strings.Join(vm.Sources(), ", "))
	} else if err != nil {
		return n, err
	}
	for _, digest := range vm.Blobs() { // each has its own timeout, since there may be many
		err := withStoreTimeout(ctx, "the chunk store", func(ctx context.Context) error { return s.backend.keepBlob(ctx, vm.Owner, digest) })
		if err != nil {
			return n, err
		}
	}
	return n, nil
}

// inherit makes a sandbox from a task, which supplies its files and each field that spec leaves zero.
func inherit(spec schemas.SandboxSpec, task *ledger.Entry) ledger.NewSandbox {
	vm := task.VM
	spec.Image, spec.Owner, spec.Queue = cmp.Or(spec.Image, vm.Image), cmp.Or(spec.Owner, vm.Owner), cmp.Or(spec.Queue, vm.Queue)
	spec.Workdir, spec.User = cmp.Or(spec.Workdir, vm.Workdir), cmp.Or(spec.User, vm.User)
	spec.VCPUs, spec.Disk = cmp.Or(spec.VCPUs, vm.VCPUs), cmp.Or(spec.Disk, vm.Disk)
	spec.Memory = cmp.Or(spec.Memory, schemas.Size(task.Memory)) // which may have grown
	if env := maps.Clone(vm.Env); env != nil {
		maps.Copy(env, spec.Env)
		spec.Env = env
	}
	if spec.Secrets == nil {
		spec.Secrets = vm.Secrets
	}
	if spec.Persist.Folders == nil {
		spec.Persist = vm.Persist
	}
	if !spec.Network.None && spec.Network.Allow == nil {
		spec.Network = vm.Network
	}
	n := ledger.NewSandbox{Spec: spec, Input: vm.Input}
	if spec.Image == vm.Image {
		n.ImageDigest, n.Source = task.ImageDigest, task.Source
	}
	if files := cmp.Or(task.FinalFiles, task.Files); files != "" {
		n.Seed = &ledger.Seed{Incarnation: task.Incarnation, Files: files, Secrets: vm.Secrets}
	}
	return n
}

// removeIfNeverRun removes a sandbox that has never run, unless it is starting now.
func (b *Backend) removeIfNeverRun(ctx context.Context, box *ledger.Entry) {
	box, err := b.Reread(ctx, box)
	if err == nil && !box.Sandbox.HasRun {
		if err = b.Ledger.Remove(ctx, &box.Record); err == nil {
			b.sweepSoon(ctx, box)
		}
	}
	if err != nil && !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrConflict) {
		b.Log.Warn("leave a sandbox that never started to retention", "error", err)
	}
}

// sweepSoon frees a removed sandbox's chunks in the background, and closes the
// channel that it returns when it is done. What it fails to delete, the sweeper does.
func (b *Backend) sweepSoon(ctx context.Context, box *ledger.Entry) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		if box.Round > 0 || box.Sandbox.Family != nil { // or it has never run, and has none
			_ = b.SweepChunks(ctx, &box.Record)
		}
	}()
	return done
}

// Sandbox returns a sandbox's status, without waking it.
func (s *Service) Sandbox(ctx context.Context, id string) (schemas.Sandbox, error) {
	return sandboxStatus(s.sandbox(ctx, id))
}

// SandboxEntries is Sandboxes for a caller that needs more than their statuses.
func (s *Service) SandboxEntries(ctx context.Context, f Filter) (_ []*ledger.Entry, next string, _ error) {
	f.Kind = ledger.Sandboxes
	return s.list(ctx, f)
}

// Sandboxes returns a page of sandboxes, newest first.
func (s *Service) Sandboxes(ctx context.Context, f Filter) (schemas.SandboxPage, error) {
	found, next, err := s.SandboxEntries(ctx, f)
	page := schemas.SandboxPage{Sandboxes: make([]schemas.Sandbox, len(found)), Next: next}
	for i, box := range found {
		page.Sandboxes[i] = box.SandboxStatus()
	}
	return page, err
}

// ChangeSandbox returns once a change is in force. It does not wake the sandbox.
func (s *Service) ChangeSandbox(ctx context.Context, id string, change schemas.SandboxChange) (schemas.Sandbox, error) {
	box, err := s.sandbox(ctx, id)
	if err = cmp.Or(err, change.Validate()); err == nil {
		box, err = s.backend.Ledger.ChangeSandbox(ctx, &box.Record, change)
	}
	if err == nil && (change.IdleTimeout != 0 || change.Network != nil) {
		err = s.backend.reload(ctx, box)
	}
	return sandboxStatus(box, err)
}

// reload has a sandbox's runner, if it has one, read its spec again.
func (b *Backend) reload(ctx context.Context, box *ledger.Entry) error {
	w := waker{Backend: b, began: time.Now()}
	for token := box.Token; token != "" && box.Token == token; {
		answer, err := w.call(ctx, box, queue.Reload)
		switch {
		case err != nil || answer == queue.Reloaded:
			return err
		case answer == queue.Yes:
			return errorf(ErrConflict, "the change takes effect when sandbox %q next wakes: its runner needs an upgrade to make it now", box.VM.ID)
		}
		if box, err = w.poll(ctx, box); err != nil {
			return err
		}
	}
	return nil
}

// RemoveSandbox deletes a sandbox, with its VM and its files.
func (s *Service) RemoveSandbox(ctx context.Context, id string) error {
	box, err := s.sandbox(ctx, id)
	if err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	if box, err = s.backend.Ledger.RemoveSandbox(ctx, &box.Record); err != nil {
		return classify(err)
	}
	s.backend.release(ctx, box)
	return nil
}

// release frees the VM and the files of a sandbox that has been removed. It waits a moment for that.
func (b *Backend) release(ctx context.Context, box *ledger.Entry) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if box.Token != "" {
		// A runner that misses this is fenced at its next renewal.
		_, _ = b.Queue.CallSandbox(ctx, box.Token, queue.Drop)
	}
	select {
	case <-b.sweepSoon(ctx, box):
	case <-ctx.Done():
	}
}

// sandbox reads a sandbox that the service's owner may see.
func (s *Service) sandbox(ctx context.Context, id string) (*ledger.Entry, error) {
	box, err := s.backend.Ledger.Get(ctx, ledger.SandboxKey(id))
	if errors.Is(err, ErrNotFound) || err == nil && !s.owns(box.Owner) {
		return nil, errorf(ErrNotFound, "no such sandbox: %q", id)
	}
	return box, classify(err)
}

func sandboxStatus(box *ledger.Entry, err error) (schemas.Sandbox, error) {
	if err != nil {
		return schemas.Sandbox{}, classify(err)
	}
	return box.SandboxStatus(), nil
}
