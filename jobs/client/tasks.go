package client

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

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
			return accepted, taskError(err, i, len(tasks))
		}
		accepted = append(accepted, status)
	}
	return accepted, nil
}

// prepare returns copies of the tasks as a server takes them.
func (c *Client) prepare(ctx context.Context, tasks []schemas.Task) ([]schemas.Task, error) {
	for i, task := range tasks {
		if err := checkLocally(task); err != nil {
			return nil, taskError(err, i, len(tasks))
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
			return nil, taskError(err, i, len(tasks))
		}
		if task.ID == "" {
			task.ID = schemas.NewID()
		}
		if first, ok := firstWithID[task.ID]; !ok {
			firstWithID[task.ID] = i
		} else if !task.Equal(ready[first]) {
			reason := fmt.Sprintf("task %d is also %q, with another spec", first+1, task.ID)
			return nil, taskError(&schemas.FieldError{Field: "id", Reason: reason}, i, len(tasks))
		}
		ready[i] = task
	}
	return ready, nil
}

func taskError(err error, index, count int) error {
	if count == 1 {
		return err
	}
	return fmt.Errorf("task %d of %d: %w", index+1, count, err)
}

// Filter selects tasks or sandboxes. Its zero value selects all that the token may see.
type Filter struct {
	State  schemas.State // for sandboxes, a converted [schemas.SandboxState]
	Owner  string
	Tags   map[string]string // each must have all of them
	Parent string            // only the tasks that this one has spawned
	Cursor string            // the previous page's Next
	Limit  int               // how many a page; zero leaves it to the server
}

func (f Filter) query() url.Values {
	query := url.Values{}
	for name, value := range map[string]string{"state": string(f.State), "owner": f.Owner, "parent": f.Parent, "cursor": f.Cursor} {
		if value != "" {
			query.Set(name, value)
		}
	}
	for key, value := range f.Tags {
		query.Add("tag", key+"="+value)
	}
	if f.Limit != 0 {
		query.Set("limit", strconv.Itoa(f.Limit))
	}
	return query
}

// List returns one page of the tasks that filter selects, newest first.
func (c *Client) List(ctx context.Context, filter Filter) (schemas.TaskPage, error) {
	var page schemas.TaskPage
	err := c.call(ctx, request{path: "/v1/tasks", query: filter.query()}, &page)
	return page, err
}

// Status returns all that is known of a task.
func (c *Client) Status(ctx context.Context, id string) (schemas.Status, error) {
	return c.callTask(ctx, id, request{})
}

// Cancel asks for a task to be stopped. A running one has its grace period to
// exit, so use [Client.Wait] to see it end.
func (c *Client) Cancel(ctx context.Context, id string) (schemas.Status, error) {
	return c.callTask(ctx, id, request{method: http.MethodPost, path: "/cancel"})
}

// Retry runs a failed or cancelled task again with fresh budgets, from its last checkpoint if any,
// or corrects one that is queued or retrying. A local image in overrides is treated as by [Client.Submit].
func (c *Client) Retry(ctx context.Context, id string, overrides schemas.Overrides) (schemas.Status, error) {
	if isLocalImage(overrides.Image) {
		status, err := c.Status(ctx, id)
		if err != nil {
			return schemas.Status{}, err
		}
		if overrides.Image, err = newUploader(c).image(ctx, status.Spec.With(overrides).VM()); err != nil {
			return schemas.Status{}, err
		}
	}
	return c.callTask(ctx, id, request{method: http.MethodPost, path: "/retry", body: overrides, once: true})
}

// Remove deletes an ended task with its events, output and files, and frees its id.
func (c *Client) Remove(ctx context.Context, id string) error {
	path, err := taskPath(id, "")
	if err != nil {
		return err
	}
	return c.call(ctx, request{method: http.MethodDelete, path: path, once: true}, nil)
}

// Whoami says whose token the client has.
func (c *Client) Whoami(ctx context.Context) (schemas.Identity, error) {
	var identity schemas.Identity
	err := c.call(ctx, request{path: "/v1/whoami"}, &identity)
	return identity, err
}

// Runners lists the live runners.
func (c *Client) Runners(ctx context.Context) ([]schemas.Runner, error) {
	var list struct {
		Runners []schemas.Runner `json:"runners"`
	}
	err := c.call(ctx, request{path: "/v1/runners"}, &list)
	return list.Runners, err
}

// Signal sends a task a value, as JSON. The task gets it once, however often the request has to be repeated.
func (c *Client) Signal(ctx context.Context, id, name string, value any) (schemas.Status, error) {
	if err := schemas.ValidateSignalName(name); err != nil {
		return schemas.Status{}, err
	}
	return c.callTask(ctx, id, request{method: http.MethodPost, path: "/signals/" + name, body: &value, header: http.Header{"Idempotency-Key": {schemas.NewID()}}})
}

// callTask makes a call, at a path below the task's own, that is answered with a status.
func (c *Client) callTask(ctx context.Context, id string, req request) (status schemas.Status, err error) {
	if req.path, err = taskPath(id, req.path); err != nil {
		return status, err
	}
	err = c.call(ctx, req, &status)
	return status, err
}

// Traffic returns which hosts a task has contacted, and which secrets they got.
func (c *Client) Traffic(ctx context.Context, id string) (traffic schemas.Traffic, _ error) {
	path, err := taskPath(id, "/traffic")
	if err == nil {
		err = c.call(ctx, request{path: path}, &traffic)
	}
	return traffic, err
}
