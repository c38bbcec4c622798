package api

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/schemas"
)

type taskInput struct {
	ID string `path:"id"`
}

type listInput struct {
	State  string   `query:"state" enum:"queued,running,retrying,waiting,succeeded,failed,cancelled"`
	Tags   []string `query:"tag,explode" doc:"KEY=VALUE. A task must have all that are given."`
	Owner  string   `query:"owner"`
	Parent string   `query:"parent" doc:"The id of the task that spawned them."`
	Search string   `query:"search" maxLength:"256" doc:"Part of an id or of a tag's KEY=VALUE, in any case. A page may then be short or empty, and still have a next."`
	Cursor string   `query:"cursor" doc:"The previous page's next."`
	Limit  int      `query:"limit" minimum:"1" maximum:"1000" doc:"The most tasks on a page."`
}

type retryInput struct {
	Payload unparsed
	ID      string `path:"id"`
}

type signalInput struct {
	Payload unparsed
	ID      string `path:"id"`
	Name    string `path:"name"`
	Key     string `header:"Idempotency-Key" doc:"Any text. A call that is repeated with it sends no second signal."`
}

type memorySeries struct {
	Samples []schemas.MemorySample `json:"samples" doc:"Oldest first: up to 128 for each of the last 8 attempts."`
}

func (s *server) addTaskRoutes() {
	route(s, huma.Operation{
		OperationID: "listTasks", Method: http.MethodGet, Path: "/v1/tasks", Summary: "List tasks, newest first",
		Description: "A page holds 100 by default, and at most 1,000. It ends early once it holds 16 MiB, so follow `next` until it is empty.",
	}, listTasks)
	route(s, huma.Operation{
		OperationID: "getTask", Method: http.MethodGet, Path: "/v1/tasks/{id}", Summary: "Get a task's status",
	}, getTask)
	route(s, huma.Operation{
		OperationID: "getStatus", Method: http.MethodGet, Path: "/status/{id}", Summary: "Get a task's status, by a shorter path",
	}, getTask)
	route(s, huma.Operation{
		OperationID: "getMemory", Method: http.MethodGet, Path: "/v1/tasks/{id}/memory", Summary: "Get a task's memory use over time",
	}, getMemory)
	route(s, huma.Operation{
		OperationID: "cancelTask", Method: http.MethodPost, Path: "/v1/tasks/{id}/cancel", Summary: "Cancel a task, and its children",
		Description: "During the grace period the state is `running`, with `cancelling` set. A task that has ended stays as it is, but its descendants are cancelled.",
	}, cancelTask)
	route(s, huma.Operation{
		OperationID: "retryTask", Method: http.MethodPost, Path: "/v1/tasks/{id}/retry",
		Summary: "Run a failed or cancelled task again, or correct one that is queued",
		Description: "A task goes on from its last checkpoint, if it has one, and the body is optional. One that is queued or retrying keeps its place, " +
			"and gives 409 if nothing would change or it would lose a snapshot. So does a task in any other state.",
		RequestBody: &huma.RequestBody{Content: media{jsonType: {Schema: schemaOf[schemas.Overrides](s)}}},
	}, retryTask)
	route(s, huma.Operation{
		OperationID: "signalTask", Method: http.MethodPost, Path: "/v1/tasks/{id}/signals/{name}", Summary: "Send a task a signal",
		Description: "The body is any JSON, up to 64 KiB. The task keeps it until its program receives it. A task that has ended gives 409.",
		RequestBody: &huma.RequestBody{Content: media{jsonType: {Schema: &huma.Schema{}}}},
	}, signalTask)
	route(s, huma.Operation{
		OperationID: "removeTask", Method: http.MethodDelete, Path: "/v1/tasks/{id}", Summary: "Remove a task with its events, logs and files",
		Description: "A task that has not ended gives 409, and so does one that another still needs.",
	}, removeTask)
}

func listTasks(ctx context.Context, c caller, in *listInput) (*reply[schemas.TaskPage], error) {
	tags, err := parseTags(in.Tags)
	if err != nil {
		return nil, err
	}
	page, err := c.service.List(ctx, jobs.Filter{
		State: schemas.State(in.State), Owner: in.Owner, Tags: tags, Parent: in.Parent, Search: in.Search, Cursor: in.Cursor, Limit: in.Limit,
	})
	page.Tasks = orEmpty(page.Tasks)
	return answer(page, err)
}

func parseTags(pairs []string) (map[string]string, error) {
	tags := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || key == "" {
			return nil, &schemas.FieldError{Field: "tag", Reason: fmt.Sprintf("%q is not KEY=VALUE", pair)}
		}
		if earlier, ok := tags[key]; ok && earlier != value {
			return nil, &schemas.FieldError{Field: "tag", Reason: fmt.Sprintf("nothing has two values for %q", key)}
		}
		tags[key] = value
	}
	return tags, nil
}

func getTask(ctx context.Context, c caller, in *taskInput) (*reply[schemas.Status], error) {
	return answer(c.service.Status(ctx, in.ID))
}

func getMemory(ctx context.Context, c caller, in *taskInput) (*reply[memorySeries], error) {
	samples, err := c.service.Memory(ctx, in.ID)
	return answer(memorySeries{Samples: orEmpty(samples)}, err)
}

func cancelTask(ctx context.Context, c caller, in *taskInput) (*reply[schemas.Status], error) {
	return answer(c.service.Cancel(ctx, in.ID))
}

func retryTask(ctx context.Context, c caller, in *retryInput) (*reply[schemas.Status], error) {
	overrides, err := ParseBody(in.Payload.w, in.Payload.r, schemas.MaxTaskBytes, schemas.ParseOverrides)
	if err != nil {
		return nil, err
	}
	return answer(c.service.Retry(ctx, in.ID, overrides))
}

func signalTask(ctx context.Context, c caller, in *signalInput) (*reply[schemas.Status], error) {
	data, err := ParseBody(in.Payload.w, in.Payload.r, schemas.MaxSignalBytes, schemas.ParseSignal)
	if err != nil {
		return nil, err
	}
	return answer(c.service.Signal(ctx, in.ID, in.Name, in.Key, data))
}

func removeTask(ctx context.Context, c caller, in *taskInput) (*struct{}, error) {
	return nil, c.service.Remove(ctx, in.ID)
}

// orEmpty makes a list encode as [] and never as null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
