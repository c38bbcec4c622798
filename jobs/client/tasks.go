package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Filter selects tasks or sandboxes. Its zero value selects all that the token may see.
type Filter struct {
	State  schemas.State // for sandboxes, a converted [schemas.SandboxState]
	Owner  string
	Tags   map[string]string // each must have all of them
	Cursor string            // the previous page's Next
	Limit  int               // how many a page; zero leaves it to the server
}

func (f Filter) query() url.Values {
	query := url.Values{}
	for name, value := range map[string]string{"state": string(f.State), "owner": f.Owner, "cursor": f.Cursor} {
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

// Retry runs a failed or cancelled task again with fresh budgets, from its last checkpoint if any.
// A local image in overrides is treated as by [Client.Submit].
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

// Runners lists the live runners.
func (c *Client) Runners(ctx context.Context) ([]schemas.Runner, error) {
	var list struct {
		Runners []schemas.Runner `json:"runners"`
	}
	err := c.call(ctx, request{path: "/v1/runners"}, &list)
	return list.Runners, err
}

// callTask makes a call, at a path below the task's own, that is answered with a status.
func (c *Client) callTask(ctx context.Context, id string, req request) (status schemas.Status, err error) {
	if req.path, err = taskPath(id, req.path); err != nil {
		return status, err
	}
	err = c.call(ctx, req, &status)
	return status, err
}
