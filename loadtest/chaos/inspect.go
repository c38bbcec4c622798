package chaos

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/loadtest/fleet"
	"github.com/rekindle-vm/rekindle/schemas"
)

// inspect completes each task's history with its final state.
func (r *run) inspect(ctx context.Context) error {
	stored, err := r.replay(ctx)
	if err != nil {
		return fmt.Errorf("replay the events: %w", err)
	}
	return r.forEach(ctx, func(ctx context.Context, task *TaskHistory) (err error) {
		r.recorder.copyTo(task)
		r.receiver.copyTo(task)
		task.Stored = stored[task.ID]
		if task.Status, err = r.api.Status(ctx, task.ID); unlessMissing(err) != nil {
			return err
		}
		task.observe(task.Status)
		if task.State, err = r.state(ctx, task.ID); unlessMissing(err) != nil {
			return err
		}
		if files, err := r.files(ctx, task.ID); unlessMissing(err) != nil {
			task.Files = err.Error()
		} else {
			task.Files, task.FilesSteps = files.Sum(), files.StepLog()
		}
		task.Output, err = r.output(ctx, task.ID, client.LogOptions{})
		return unlessMissing(err)
	})
}

// discover starts a history for each task in a listing, for those that no user has submitted.
func (r *run) discover(ctx context.Context, filter client.Filter) (tasks []*TaskHistory, _ error) {
	for {
		page, err := r.api.List(ctx, filter)
		if err != nil {
			return nil, err
		}
		for _, status := range page.Tasks {
			task := &TaskHistory{Scenario: Scenario{ID: status.ID, Webhook: status.Spec.Webhook != ""}}
			if err := json.Unmarshal(status.Spec.Input, &task.Plan); err != nil {
				return nil, fmt.Errorf("read the plan of %s: %w", status.ID, err)
			}
			tasks = append(tasks, task)
		}
		if filter.Cursor = page.Next; page.Next == "" {
			return tasks, nil
		}
	}
}

func (r *run) output(ctx context.Context, id string, opts client.LogOptions) (pieces []schemas.Output, _ error) {
	for piece, err := range r.api.Logs(ctx, id, opts) {
		if err != nil {
			return nil, fmt.Errorf("read output: %w", err)
		}
		pieces = append(pieces, piece)
	}
	return pieces, nil
}

func (r *run) removeAll(ctx context.Context) error {
	return r.forEach(ctx, func(ctx context.Context, task *TaskHistory) error { return unlessMissing(r.api.Remove(ctx, task.ID)) })
}

func (r *run) forEach(ctx context.Context, visit func(context.Context, *TaskHistory) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for _, task := range r.history.all() {
		group.Go(func() error {
			if err := visit(ctx, task); err != nil {
				return fmt.Errorf("%s: %w", task.ID, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// unlessMissing drops "not found", which is an answer for the checker to assess.
func unlessMissing(err error) error {
	if errors.Is(err, client.ErrNotFound) {
		return nil
	}
	return err
}

func (r *run) state(ctx context.Context, id string) (steps worker.StepLog, err error) {
	state, err := r.api.State(ctx, id)
	if err == nil {
		err = json.Unmarshal(state, &steps)
	}
	return steps, err
}

func (r *run) files(ctx context.Context, id string) (_ worker.Files, err error) {
	folder, err := r.api.OpenFolder(ctx, id, "/workspace")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, folder.Close()) }()
	files, archive := worker.Files{}, tar.NewReader(folder)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		}
		if err == nil && header.Typeflag == tar.TypeReg {
			files[path.Base(header.Name)], err = io.ReadAll(archive)
		}
		if err != nil {
			return nil, err
		}
	}
}

// replay reads the whole progress stream, and returns its events by task.
func (r *run) replay(ctx context.Context) (map[string][]schemas.Event, error) {
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	consumer, err := r.reader(ctx)
	if err != nil {
		return nil, err
	}
	messages, err := consumer.Messages()
	if err != nil {
		return nil, err
	}
	defer messages.Stop()
	for events := map[string][]schemas.Event{}; ; {
		msg, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return nil, err
		}
		var event schemas.Event
		meta, err := msg.Metadata()
		if err := errors.Join(err, json.Unmarshal(msg.Data(), &event)); err != nil {
			return nil, err
		}
		if events[event.Task] = append(events[event.Task], event); meta.NumPending == 0 {
			return events, nil
		}
	}
}

// reader retries, since a consumer that is placed on a dead node is never confirmed.
func (r *run) reader(ctx context.Context) (jetstream.Consumer, error) {
	for {
		try, cancel := context.WithTimeout(ctx, 3*time.Second)
		consumer, err := r.js.OrderedConsumer(try, schemas.ProgressStream, jetstream.OrderedConsumerConfig{})
		if cancel(); err == nil || !fleet.Sleep(ctx, 200*time.Millisecond) {
			return consumer, err
		}
	}
}
