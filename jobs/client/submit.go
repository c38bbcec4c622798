package client

import (
	"context"
	"fmt"
	"net/http"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Submit has the server accept a task, and returns its status. Submitting the
// same id and spec again returns the same task; a task with no id gets one
// here, so that a repeated request cannot run it twice. The trace in ctx, if
// any, continues into the task.
//
// Files given by [schemas.File.From] are uploaded first. So is a local image
// (oci:PATH, docker-archive:PATH or docker-daemon:NAME), unless the server is
// on this machine and every runner of the task's queue can read its path.
// The same content always makes the same spec.
func (c *Client) Submit(ctx context.Context, task schemas.Task) (schemas.Status, error) {
	accepted, err := c.SubmitAll(ctx, []schemas.Task{task})
	if err != nil {
		return schemas.Status{}, err
	}
	return accepted[0], nil
}

// SubmitAll is [Client.Submit] for several tasks, and uploads what they share
// once. It submits none unless all are well formed and all their files could
// be uploaded. If the server then refuses one, the statuses of those before it
// come with the error.
func (c *Client) SubmitAll(ctx context.Context, tasks []schemas.Task) ([]schemas.Status, error) {
	ready, err := c.prepare(ctx, tasks)
	if err != nil {
		return nil, err
	}
	var accepted []schemas.Status
	for i, task := range ready {
		var status schemas.Status
		if err := c.call(ctx, request{method: http.MethodPost, path: "/v1/tasks", body: task}, &status); err != nil {
			return accepted, blame(err, i, len(tasks))
		}
		accepted = append(accepted, status)
	}
	return accepted, nil
}

// prepare returns copies of the tasks as a server takes them.
func (c *Client) prepare(ctx context.Context, tasks []schemas.Task) ([]schemas.Task, error) {
	for i, task := range tasks {
		if err := checkLocally(task); err != nil {
			return nil, blame(err, i, len(tasks))
		}
	}
	uploads := newUploader(c)
	ready := make([]schemas.Task, len(tasks))
	firstWithID := map[string]int{}
	for i, task := range tasks {
		var err error
		task.Image, task.Files, err = uploads.resolve(ctx, task.VM())
		if err == nil {
			err = task.ValidateSubmitted()
		}
		if err != nil {
			return nil, blame(err, i, len(tasks))
		}
		if task.ID == "" {
			task.ID = schemas.NewID()
		}
		if first, ok := firstWithID[task.ID]; !ok {
			firstWithID[task.ID] = i
		} else if !task.Equal(ready[first]) {
			reason := fmt.Sprintf("task %d is also %q, with another spec", first+1, task.ID)
			return nil, blame(&schemas.FieldError{Field: "id", Reason: reason}, i, len(tasks))
		}
		ready[i] = task
	}
	return ready, nil
}

func blame(err error, index, count int) error {
	if count == 1 {
		return err
	}
	return fmt.Errorf("task %d of %d: %w", index+1, count, err)
}
