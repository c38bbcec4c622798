package attempt

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

// openFiles returns the attempt's checkpoint writer, and says in cfg which files
// the VM starts with.
func (a *Attempt) openFiles(ctx context.Context, cfg *vm.Config) (*checkpoint.Writer, error) {
	task := a.claim.Task
	writer, err := checkpoint.NewWriter(ctx, a.store(), task.Scope(), task.Token, task.Files, int64(a.spec.Disk))
	if err != nil {
		return nil, fmt.Errorf("open checkpoint %d: %w", task.CheckpointSeq(), err)
	}
	seeded := task.Sandbox != nil && task.Sandbox.Seed != nil
	if seeded && task.Checkpoint == nil {
		if err := a.copySeed(ctx, writer); err != nil {
			return nil, err
		}
	}
	if seeded || task.Files != "" {
		cfg.Restore = func(w io.Writer) error { return writer.Restore(ctx, w) }
	}
	// A seed is a checkpoint that does not yet hold the spec's own files.
	cfg.Files, cfg.KeepExisting = a.files(ctx), task.CheckpointSeq() > 1 || task.CheckpointSeq() == 1 && !seeded
	return writer, nil
}

// copySeed makes a task's files a sandbox's first checkpoint. They are copied,
// so that either can be removed without the other.
func (a *Attempt) copySeed(ctx context.Context, writer *checkpoint.Writer) error {
	from := a.claim.Task.Sandbox
	scope := checkpoint.Scope{ID: from.FromTask, Incarnation: from.Seed.Incarnation}
	source, err := checkpoint.NewWriter(ctx, a.store(), scope, a.claim.Task.Token, from.Seed.Files, 0)
	var draft *checkpoint.Draft
	if err == nil {
		r, w := io.Pipe()
		go func() { w.CloseWithError(source.Restore(ctx, w)) }()
		draft, err = writer.Save(ctx, r)
		r.CloseWithError(err)
	}
	if errors.Is(err, checkpoint.ErrNotFound) || errors.Is(err, checkpoint.ErrTooLarge) {
		return &vm.SetupError{Message: fmt.Sprintf("the files of task %s have changed meanwhile, or do not fit the disk: %v", from.FromTask, err)}
	} else if err != nil {
		return fmt.Errorf("copy the files of task %s: %w", from.FromTask, err)
	}
	if err := insist(ctx, func() error { return a.claim.Checkpoint(ctx, nil, draft.Ref) }); err != nil {
		return err
	}
	return draft.Committed(ctx)
}
