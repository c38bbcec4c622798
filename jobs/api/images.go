package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/schemas"
)

// nameInput and namesInput are for what an owner keeps by name: images and secrets.
type nameInput struct {
	Name  string `path:"name"`
	Owner string `query:"owner" doc:"Whose it is: the token's owner, else default."`
}

type setImageInput struct {
	Payload unparsed
	Name    string `path:"name"`
	Owner   string `query:"owner" doc:"Whose image: the token's owner, else the sandbox's, else default."`
}

type namesInput struct {
	Owner  string `query:"owner"`
	Search string `query:"search" maxLength:"256" doc:"Part of OWNER:NAME, in any case. A page may then be short or empty, and still have a next."`
	Cursor string `query:"cursor" doc:"The previous page's next."`
	Limit  int    `query:"limit" minimum:"1" maximum:"1000" doc:"The most on a page."`
}

func (in *namesInput) filter() jobs.Filter {
	return jobs.Filter{Owner: in.Owner, Search: in.Search, Cursor: in.Cursor, Limit: in.Limit}
}

func (s *server) addImageRoutes() {
	const imagesPath, imagePath = "/v1/images", "/v1/images/{name}"
	route(s, huma.Operation{
		OperationID: "setImage", Method: http.MethodPut, Path: imagePath, Summary: "Name an image, or commit a sandbox's files as one",
		Description: "Its owner's tasks and sandboxes then use it as `named:NAME`. Those that have begun with an earlier image of that name keep it.",
		RequestBody: document[schemas.ImageSpec](s),
	}, setImage)
	route(s, huma.Operation{
		OperationID: "listImages", Method: http.MethodGet, Path: imagesPath, Summary: "List named images, newest first",
	}, listImages)
	route(s, huma.Operation{OperationID: "getImage", Method: http.MethodGet, Path: imagePath, Summary: "Get a named image"}, getImage)
	route(s, huma.Operation{
		OperationID: "removeImage", Method: http.MethodDelete, Path: imagePath, Summary: "Remove a named image",
		Description: "Tasks and sandboxes that have begun with it keep it.",
	}, removeImage)
}

func setImage(ctx context.Context, c caller, in *setImageInput) (*reply[schemas.Image], error) {
	spec, err := ParseBody(in.Payload.w, in.Payload.r, schemas.MaxTaskBytes, schemas.ParseImage)
	if err != nil {
		return nil, err
	}
	return answer(c.service.SetImage(ctx, in.Owner, in.Name, spec))
}

func listImages(ctx context.Context, c caller, in *namesInput) (*reply[schemas.ImagePage], error) {
	return answer(c.service.Images(ctx, in.filter()))
}

func getImage(ctx context.Context, c caller, in *nameInput) (*reply[schemas.Image], error) {
	return answer(c.service.Image(ctx, in.Owner, in.Name))
}

func removeImage(ctx context.Context, c caller, in *nameInput) (*struct{}, error) {
	return nil, c.service.RemoveImage(ctx, in.Owner, in.Name)
}
