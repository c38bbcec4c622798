package client

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/rekindle-vm/rekindle/schemas"
)

// CreateSandbox returns a sandbox once it can run a command. The same id and
// spec again is the same sandbox, woken if need be; a spec with no id gets one
// here, so that a repeated request cannot make two. Local files and images are
// uploaded as by [Client.Submit]. A full fleet is reported at once, as [ErrNoRoom].
func (c *Client) CreateSandbox(ctx context.Context, spec schemas.SandboxSpec) (sandbox schemas.Sandbox, err error) {
	if err := cmp.Or(spec.Validate(), checkSources(spec.Files)); err != nil {
		return sandbox, err
	}
	if spec.FromTask != "" && (len(spec.Files) > 0 || isLocalImage(spec.Image)) {
		// Uploads depend on the owner and the queue, which the task supplies.
		task, err := c.Status(ctx, spec.FromTask)
		if err != nil {
			return sandbox, err
		}
		spec.Owner, spec.Queue = cmp.Or(spec.Owner, task.Spec.Owner), cmp.Or(spec.Queue, task.Spec.Queue)
	}
	if spec.Image, spec.Files, err = newUploader(c).resolve(ctx, spec.VM()); err != nil {
		return sandbox, err
	}
	if spec.ID == "" {
		spec.ID = schemas.NewID()
	}
	err = c.call(ctx, request{method: http.MethodPost, path: "/v1/sandboxes", body: spec, needsVM: true}, &sandbox)
	return sandbox, err
}

// Sandboxes returns one page of the sandboxes that filter selects, newest first.
func (c *Client) Sandboxes(ctx context.Context, filter Filter) (page schemas.SandboxPage, err error) {
	err = c.call(ctx, request{path: "/v1/sandboxes", query: filter.query()}, &page)
	return page, err
}

// Sandbox drives one sandbox. It is safe for concurrent use.
//
// Every call but Status, Traffic, Tag, Change, Sleep, Fork, Commit, URL and Remove wakes a sandbox that sleeps, and so can
// fail with [ErrNoRoom], or with [ErrLost] if it has died.
type Sandbox struct {
	client *Client
	id     string
}

// Sandbox returns a handle of the sandbox with this id. It makes no request.
func (c *Client) Sandbox(id string) *Sandbox { return &Sandbox{client: c, id: id} }

// ID returns the sandbox's id.
func (s *Sandbox) ID() string { return s.id }

// Status returns all that is known of the sandbox.
func (s *Sandbox) Status(ctx context.Context) (status schemas.Sandbox, err error) {
	err = s.call(ctx, request{}, &status)
	return status, err
}

// Tag sets some tags and deletes others. The rest stay.
func (s *Sandbox) Tag(ctx context.Context, set map[string]string, unset ...string) (status schemas.Sandbox, err error) {
	changes := map[string]*string{}
	for _, key := range unset {
		changes[key] = nil
	}
	for key, value := range set {
		changes[key] = &value
	}
	return s.Change(ctx, schemas.SandboxChange{Tags: changes})
}

// Change returns once the change is in force.
func (s *Sandbox) Change(ctx context.Context, change schemas.SandboxChange) (status schemas.Sandbox, err error) {
	err = s.call(ctx, request{method: http.MethodPatch, body: change}, &status)
	return status, err
}

// Fork returns a copy of the sandbox with its files and processes, once that can run a
// command. An empty id is a random one, and the same id again is the same copy.
func (s *Sandbox) Fork(ctx context.Context, id string) (fork schemas.Sandbox, err error) {
	body := map[string]string{"id": cmp.Or(id, schemas.NewID())}
	err = s.call(ctx, request{method: http.MethodPost, path: "/fork", body: body, needsVM: true}, &fork)
	return fork, err
}

// Commit makes the sandbox's image and files a named image of its owner's.
func (s *Sandbox) Commit(ctx context.Context, name string) (schemas.Image, error) {
	return s.client.putImage(ctx, "", name, schemas.ImageSpec{Sandbox: s.id})
}

// URL returns where a port can be reached, with a link that lets a browser in.
func (s *Sandbox) URL(ctx context.Context, port int) (url schemas.PortURL, err error) {
	err = s.call(ctx, request{method: http.MethodPost, path: fmt.Sprintf("/ports/%d/link", port)}, &url)
	return url, err
}

// Traffic returns which hosts the sandbox has contacted, and which secrets they got.
func (s *Sandbox) Traffic(ctx context.Context) (traffic schemas.Traffic, err error) {
	err = s.call(ctx, request{path: "/traffic"}, &traffic)
	return traffic, err
}

// Wake returns once the sandbox can run a command. One that was lost comes back
// with its last saved files.
func (s *Sandbox) Wake(ctx context.Context) (status schemas.Sandbox, err error) {
	err = s.call(ctx, request{method: http.MethodPost, path: "/wake", needsVM: true}, &status)
	return status, err
}

// Sleep returns once the sandbox is saved and has given up its VM. It cuts off the calls
// that are under way. Background processes go on when the next call wakes it.
func (s *Sandbox) Sleep(ctx context.Context) (status schemas.Sandbox, err error) {
	err = s.call(ctx, request{method: http.MethodPost, path: "/sleep", needsVM: true}, &status)
	return status, err
}

// Remove deletes the sandbox, with its VM and its files, and frees its id.
func (s *Sandbox) Remove(ctx context.Context) error {
	return s.call(ctx, request{method: http.MethodDelete, once: true}, nil)
}

func (s *Sandbox) path(rest string) (string, error) {
	return pathOf("sandbox", "/v1/sandboxes/", s.id, rest)
}

// call makes a call at a path below the sandbox's own.
func (s *Sandbox) call(ctx context.Context, req request, out any) (err error) {
	if req.path, err = s.path(req.path); err != nil {
		return err
	}
	return s.client.call(ctx, req, out)
}
