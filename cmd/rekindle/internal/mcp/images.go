package mcp

import (
	"context"
	"errors"
	"fmt"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

type imageTools struct{ client *client.Client }

func (t imageTools) addTo(server *sdk.Server) {
	add(server, &sdk.Tool{Name: "set_image", Annotations: destructive, Description: `Commit a sandbox's files as a named image, or give a container image a name. New sandboxes and tasks then use it as the image named:NAME.
It replaces any image of that name. A commit leaves out processes, variables and settings.`}, t.set)
	add(server, &sdk.Tool{Name: "list_images", Annotations: readOnly,
		Description: "List named images, newest first, with what each stands for."}, t.list)
	add(server, &sdk.Tool{Name: "delete_image", Annotations: destructive,
		Description: "Delete a named image. Sandboxes and tasks that have begun with it keep it."}, t.remove)
}

type imageArgs struct {
	Name string `json:"name" jsonschema:"The image's name: up to 64 letters, digits, - and _."`
}

// bareName also accepts a name as answers write it.
func (a imageArgs) bareName() string { return strings.TrimPrefix(a.Name, schemas.NamedPrefix) }

type setImageArgs struct {
	imageArgs
	Sandbox string `json:"sandbox,omitempty" jsonschema:"The id of the sandbox to commit, which must have no secrets. Give this or image."`
	Image   string `json:"image,omitempty" jsonschema:"A container image, such as python:3.13-slim."`
}

func (t imageTools) set(ctx context.Context, args setImageArgs) (_ string, err error) {
	var image schemas.Image
	switch {
	case (args.Image == "") == (args.Sandbox == ""):
		err = errors.New("give either image or sandbox")
	case args.Image != "":
		image, err = t.client.SetImage(ctx, "", args.bareName(), args.Image)
	default:
		image, err = commit(ctx, t.client.Sandbox(args.Sandbox), args.bareName())
	}
	return describeImage(image), err
}

// commit refuses a sandbox with secrets. An image has none, so nothing would mask those in its files.
func commit(ctx context.Context, box *client.Sandbox, name string) (schemas.Image, error) {
	status, err := box.Status(ctx)
	if err != nil {
		return schemas.Image{}, err
	}
	if len(status.Spec.Secrets) > 0 {
		return schemas.Image{}, fmt.Errorf("sandbox %q has secrets, which an image of its files could reveal; use fork_sandbox, or ask the user to run `rekindle sandbox commit`", status.ID)
	}
	return box.Commit(ctx, name)
}

type listImagesArgs struct {
	Cursor string `json:"cursor,omitempty" jsonschema:"The cursor that an earlier call ended with, to see older images."`
}

func (t imageTools) list(ctx context.Context, args listImagesArgs) (string, error) {
	found, err := t.client.Images(ctx, client.Filter{Cursor: args.Cursor})
	if err != nil {
		return "", err
	}
	var lines []string
	for _, image := range found.Images {
		lines = append(lines, describeImage(image))
	}
	return describePage(lines, found.Next, "[no named images]"), nil
}

func (t imageTools) remove(ctx context.Context, args imageArgs) (string, error) {
	return "deleted " + args.Name, t.client.RemoveImage(ctx, "", args.bareName())
}
