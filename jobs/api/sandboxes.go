package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	sandboxesPath = "/v1/sandboxes"
	sandboxPath   = sandboxesPath + "/{id}"
)

// SandboxInput names a sandbox.
type SandboxInput struct {
	ID string `path:"id"`
}

type createInput struct {
	Payload unparsed
}

type createOutput struct {
	Status   int
	Location string `header:"Location"`
	Body     schemas.Sandbox
}

type sandboxesInput struct {
	State  string   `query:"state" enum:"running,sleeping,lost"`
	Tags   []string `query:"tag,explode" doc:"KEY=VALUE. A sandbox must have all that are given."`
	Owner  string   `query:"owner"`
	Search string   `query:"search" maxLength:"256" doc:"Part of an id or of a tag's KEY=VALUE, in any case. A page may then be short or empty, and still have a next."`
	Cursor string   `query:"cursor" doc:"The previous page's next."`
	Limit  int      `query:"limit" minimum:"1" maximum:"1000" doc:"The most sandboxes on a page."`
}

type sandboxBodyInput struct {
	Payload unparsed
	ID      string `path:"id"`
}

type forkSpec struct {
	ID string `json:"id,omitempty" doc:"Names the copy. Forking to the same id again returns the same copy."`
}

func (s *server) addSandboxRoutes() {
	sandbox := media{jsonType: {Schema: schemaOf[schemas.Sandbox](s)}}
	route(s, huma.Operation{
		OperationID: "createSandbox", Method: http.MethodPost, Path: sandboxesPath, Summary: "Create a sandbox, and wait until it can run a command",
		DefaultStatus: http.StatusCreated,
		RequestBody:   document[schemas.SandboxSpec](s),
		Responses:     responses{"200": {Description: "The same sandbox was created before, and is awake now.", Content: sandbox}},
	}, createSandbox)
	route(s, huma.Operation{
		OperationID: "listSandboxes", Method: http.MethodGet, Path: sandboxesPath, Summary: "List sandboxes, newest first",
		Description: "A page holds 100 by default, and at most 1,000. It ends early once it passes 16 MiB.",
	}, listSandboxes)
	route(s, huma.Operation{
		OperationID: "getSandbox", Method: http.MethodGet, Path: sandboxPath, Summary: "Get a sandbox's status, without waking it",
	}, getSandbox)
	route(s, huma.Operation{
		OperationID: "changeSandbox", Method: http.MethodPatch, Path: sandboxPath, Summary: "Change a sandbox's tags or settings, without waking it",
		Description: "The body is like `{\"tags\": {\"plan\": \"free\", \"old\": null}, \"idle_timeout\": \"1h\"}`.",
		RequestBody: document[schemas.SandboxChange](s),
	}, changeSandbox)
	fork := document[forkSpec](s)
	fork.Required = false
	route(s, huma.Operation{
		OperationID: "forkSandbox", Method: http.MethodPost, Path: sandboxPath + "/fork", Summary: "Copy a sandbox with its processes, and wait until the copy can run a command",
		Description:   "The parent stays awake or asleep. Its connections to ports, and its transfers of files, are cut off.",
		DefaultStatus: http.StatusCreated, RequestBody: fork,
		Responses: responses{"200": {Description: "The same copy was made before, and is awake now.", Content: sandbox}},
	}, forkSandbox)
	route(s, huma.Operation{
		OperationID: "wakeSandbox", Method: http.MethodPost, Path: sandboxPath + "/wake",
		Summary: "Wake a sandbox that sleeps, or bring a lost one back from its last saved files",
	}, wakeSandbox)
	route(s, huma.Operation{
		OperationID: "sleepSandbox", Method: http.MethodPost, Path: sandboxPath + "/sleep", Summary: "Put a sandbox to sleep now",
		Description: "Calls that are under way end with 409, and background processes go on at the next wake. If the files cannot be saved, the sandbox stays awake.",
	}, sleepSandbox)
	route(s, huma.Operation{
		OperationID: "removeSandbox", Method: http.MethodDelete, Path: sandboxPath, Summary: "Remove a sandbox with its VM and files",
	}, removeSandbox)
}

func createSandbox(ctx context.Context, c caller, in *createInput) (*createOutput, error) {
	spec, err := ParseBody(in.Payload.w, in.Payload.r, maxSubmission, schemas.ParseSandbox)
	if err != nil {
		return nil, err
	}
	if err := c.mayName(spec.Owner); err != nil {
		return nil, err
	}
	return answerCreated(c.service.CreateSandbox(ctx, spec))
}

func forkSandbox(ctx context.Context, c caller, in *sandboxBodyInput) (*createOutput, error) {
	id, err := ParseBody(in.Payload.w, in.Payload.r, schemas.MaxTaskBytes, schemas.ParseFork)
	if err != nil {
		return nil, err
	}
	return answerCreated(c.service.ForkSandbox(ctx, in.ID, id))
}

func answerCreated(sandbox schemas.Sandbox, created bool, err error) (*createOutput, error) {
	out := &createOutput{Status: http.StatusOK, Location: sandboxesPath + "/" + sandbox.ID, Body: sandbox}
	if created {
		out.Status = http.StatusCreated
	}
	return out, err
}

func listSandboxes(ctx context.Context, c caller, in *sandboxesInput) (*reply[schemas.SandboxPage], error) {
	tags, err := parseTags(in.Tags)
	if err != nil {
		return nil, err
	}
	return answer(c.service.Sandboxes(ctx, jobs.Filter{
		State: schemas.State(in.State), Owner: in.Owner, Tags: tags, Search: in.Search, Cursor: in.Cursor, Limit: in.Limit,
	}))
}

func getSandbox(ctx context.Context, c caller, in *SandboxInput) (*reply[schemas.Sandbox], error) {
	return answer(c.service.Sandbox(ctx, in.ID))
}

func changeSandbox(ctx context.Context, c caller, in *sandboxBodyInput) (*reply[schemas.Sandbox], error) {
	change, err := ParseBody(in.Payload.w, in.Payload.r, schemas.MaxTaskBytes, schemas.ParseSandboxChange)
	if err != nil {
		return nil, err
	}
	return answer(c.service.ChangeSandbox(ctx, in.ID, change))
}

func wakeSandbox(ctx context.Context, c caller, in *SandboxInput) (*reply[schemas.Sandbox], error) {
	return answer(c.service.WakeSandbox(ctx, in.ID))
}

func sleepSandbox(ctx context.Context, c caller, in *SandboxInput) (*reply[schemas.Sandbox], error) {
	return answer(c.service.SleepSandbox(ctx, in.ID))
}

func removeSandbox(ctx context.Context, c caller, in *SandboxInput) (*struct{}, error) {
	return nil, c.service.RemoveSandbox(ctx, in.ID)
}
