package api

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rekindle-vm/rekindle/schemas"
)

// maxSubmission bounds a body of several tasks.
const maxSubmission = 8 * schemas.MiB

type submitInput struct {
	Payload     unparsed
	Traceparent string `header:"traceparent" doc:"A W3C trace context, which continues into the task."`
}

type submitOutput struct {
	Status   int
	Location string `header:"Location" doc:"Where the status of a single task is."`
	Body     any
}

type taskList struct {
	Tasks []schemas.Status `json:"tasks"`
}

type blobInput struct {
	Payload unparsed
	Owner   string `query:"owner" doc:"Whose tasks may use the blob: the token's owner, else default."`
}

type blob struct {
	Digest string `json:"digest" doc:"sha256:HEX of the body."`
	Size   int64  `json:"size"`
}

func (s *server) addSubmitRoutes() {
	task := schemaOf[schemas.Task](s)
	tasks := oneOf(task, listOf(task))
	admitted := oneOf(schemaOf[schemas.Status](s), schemaOf[taskList](s))
	route(s, huma.Operation{
		OperationID: "submitTask", Method: http.MethodPost, Path: "/v1/tasks", Summary: "Submit tasks",
		Description: "The body is JSON, JSON Lines or YAML, whatever its Content-Type. Give each task an id, so that the request is safe to repeat; a used id " +
			"with another spec is a 409. Several tasks, or a JSON array, are answered with a list, and with 201 if any is new. If one is malformed, " +
			"none is accepted. If one is refused later, for a used id or a missing blob, those before it stand, and the problem's `accepted` lists " +
			"them.",
		DefaultStatus: http.StatusCreated,
		RequestBody:   &huma.RequestBody{Required: true, Content: media{jsonType: {Schema: tasks}, "application/yaml": {Schema: tasks}}},
		Responses: responses{
			"200": {Description: "The same task was submitted before.", Content: media{jsonType: {Schema: admitted}}},
			"201": {Description: "Accepted.", Content: media{jsonType: {Schema: admitted}}},
		},
	}, s.submit)
	route(s, huma.Operation{
		OperationID: "uploadBlob", Method: http.MethodPost, Path: "/v1/blobs", Summary: "Upload a file, folder or image",
		Description: "A blob holds up to 16 GiB, is private to its owner, and expires when no task uses it. Under a task's `files` it is a single file, or a " +
			"folder if it is a tar that starts with a PAX global header holding `REKINDLE.folder=1`. As an `image`, it is the output of `docker " +
			"save` or a tar of an OCI layout.",
		DefaultStatus: http.StatusCreated,
		RequestBody:   &huma.RequestBody{Required: true, Content: media{bytesType: {Schema: binary()}}},
	}, uploadBlob)
}

func (s *server) submit(ctx context.Context, c caller, in *submitInput) (*submitOutput, error) {
	body, release, err := readBody(in.Payload.w, in.Payload.r, maxSubmission)
	if err != nil {
		return nil, err
	}
	defer func() { // the tasks stay in memory until the answer is sent
		_ = http.NewResponseController(in.Payload.w).SetWriteDeadline(time.Now().Add(transferTimeout))
		context.AfterFunc(ctx, release)
	}()
	tasks, err := schemas.ParseTasks(body)
	if err != nil {
		return nil, malformed(err)
	}
	for i, task := range tasks {
		if err := cmp.Or(task.ValidateSubmitted(), c.mayName(task.Owner)); err != nil {
			return nil, s.refuseTask(ctx, err, i, len(tasks), nil)
		}
	}

	out := &submitOutput{Status: http.StatusOK}
	var admitted []schemas.Status
	for i, task := range tasks {
		status, created, err := c.service.Submit(ctx, task, in.Traceparent)
		if err != nil {
			return nil, s.refuseTask(ctx, err, i, len(tasks), admitted)
		}
		if created {
			out.Status = http.StatusCreated
		}
		admitted = append(admitted, status)
	}
	// A program that sends an array gets a list back, however long the array was.
	if len(admitted) != 1 || bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")) {
		out.Body = taskList{Tasks: admitted}
	} else {
		out.Body, out.Location = admitted[0], "/v1/tasks/"+admitted[0].ID
	}
	return out, nil
}

// refuseTask says which of several tasks was refused, and which are in already.
func (s *server) refuseTask(ctx context.Context, err error, index, count int, admitted []schemas.Status) error {
	p := s.explain(ctx, err)
	if count > 1 {
		p.Detail = fmt.Sprintf("task %d of %d: %s", index+1, count, p.Detail)
	}
	for _, status := range admitted {
		p.Accepted = append(p.Accepted, status.ID)
	}
	return p
}

func uploadBlob(ctx context.Context, c caller, in *blobInput) (*reply[blob], error) {
	digest, size, err := c.service.PutBlob(ctx, in.Owner, &in.Payload)
	return answer(blob{Digest: digest, Size: size}, err)
}
