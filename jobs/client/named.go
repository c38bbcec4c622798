package client

import (
	"context"
	"net/http"

	"github.com/rekindle-vm/rekindle/schemas"
)

// SetImage gives an image a name, which the owner's tasks and sandboxes then use as "named:NAME".
// An empty owner is the token's, or the default. A local image is uploaded, so that the name outlasts its path.
func (c *Client) SetImage(ctx context.Context, owner, name, image string) (schemas.Image, error) {
	spec, u := schemas.ImageSpec{Image: image}, newUploader(c)
	err := schemas.ValidateImageName(name)
	if u.uploadsAll = true; err == nil && isLocalImage(image) {
		spec.Image, err = u.image(ctx, schemas.VMSpec{Owner: owner, Image: image})
	}
	if err != nil {
		return schemas.Image{}, err
	}
	return c.putImage(ctx, owner, name, spec)
}

func (c *Client) putImage(ctx context.Context, owner, name string, spec schemas.ImageSpec) (image schemas.Image, err error) {
	err = c.callImage(ctx, owner, name, request{method: http.MethodPut, body: spec}, &image)
	return image, err
}

// Image returns a named image.
func (c *Client) Image(ctx context.Context, owner, name string) (image schemas.Image, err error) {
	err = c.callImage(ctx, owner, name, request{}, &image)
	return image, err
}

// Images returns one page of named images, newest first. They have no state and no tags.
func (c *Client) Images(ctx context.Context, filter Filter) (page schemas.ImagePage, err error) {
	err = c.call(ctx, request{path: "/v1/images", query: filter.query()}, &page)
	return page, err
}

// RemoveImage deletes a name. What has begun with its image keeps that.
func (c *Client) RemoveImage(ctx context.Context, owner, name string) error {
	return c.callImage(ctx, owner, name, request{method: http.MethodDelete, once: true}, nil)
}

func (c *Client) callImage(ctx context.Context, owner, name string, req request, out any) error {
	if err := schemas.ValidateImageName(name); err != nil {
		return err
	}
	req.path, req.query = "/v1/images/"+name, Filter{Owner: owner}.query()
	return c.call(ctx, req, out)
}
