package client

import (
	"cmp"
	"context"
	"net/http"

	"github.com/rekindle-vm/rekindle/schemas"
)

// In these methods, an empty owner is the token's, or the default.

// SetSchedule makes a schedule, or changes it. Its task's local files and image are uploaded, as they are now.
func (c *Client) SetSchedule(ctx context.Context, owner, id string, spec schemas.ScheduleSpec) (schedule schemas.Schedule, err error) {
	spec.Task.Owner = cmp.Or(spec.Task.Owner, owner)
	if err := cmp.Or(schemas.ValidateScheduleID(id), spec.Validate(), checkSources(spec.Task.Files)); err != nil {
		return schedule, err
	}
	if spec.Task.Image, spec.Task.Files, err = newUploader(c).resolve(ctx, spec.Task.VM()); err == nil {
		err = c.callSchedule(ctx, owner, id, request{method: http.MethodPut, body: spec}, &schedule)
	}
	return schedule, err
}

// Schedule returns a schedule.
func (c *Client) Schedule(ctx context.Context, owner, id string) (schedule schemas.Schedule, err error) {
	err = c.callSchedule(ctx, owner, id, request{}, &schedule)
	return schedule, err
}

// Schedules returns one page of schedules, newest first. They have no state and no tags.
func (c *Client) Schedules(ctx context.Context, filter Filter) (page schemas.SchedulePage, err error) {
	err = c.call(ctx, request{path: "/v1/schedules", query: filter.query()}, &page)
	return page, err
}

// PauseSchedule keeps a schedule from making tasks.
func (c *Client) PauseSchedule(ctx context.Context, owner, id string) (schedule schemas.Schedule, err error) {
	err = c.callSchedule(ctx, owner, id, request{method: http.MethodPost, path: "/pause"}, &schedule)
	return schedule, err
}

// ResumeSchedule ends a pause. The times that passed meanwhile make no task.
func (c *Client) ResumeSchedule(ctx context.Context, owner, id string) (schedule schemas.Schedule, err error) {
	err = c.callSchedule(ctx, owner, id, request{method: http.MethodPost, path: "/resume"}, &schedule)
	return schedule, err
}

// RunSchedule submits a schedule's task now, unless its rule for overlap forbids that.
func (c *Client) RunSchedule(ctx context.Context, owner, id string) (status schemas.Status, err error) {
	err = c.callSchedule(ctx, owner, id, request{method: http.MethodPost, path: "/run", once: true}, &status)
	return status, err
}

// RemoveSchedule deletes a schedule. The tasks that it has made stay.
func (c *Client) RemoveSchedule(ctx context.Context, owner, id string) error {
	return c.callSchedule(ctx, owner, id, request{method: http.MethodDelete, once: true}, nil)
}

func (c *Client) callSchedule(ctx context.Context, owner, id string, req request, out any) (err error) {
	if req.path, err = pathOf("schedule", "/v1/schedules/", id, req.path); err != nil {
		return err
	}
	req.query = Filter{Owner: owner}.query()
	return c.call(ctx, req, out)
}
