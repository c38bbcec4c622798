package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// ErrFolder is returned by [Client.OpenFile] and [Sandbox.OpenFile] for a folder.
var ErrFolder = errors.New("is a folder")

// File is the content of a file of a task or sandbox. Reading one that was cut off fails.
type File struct {
	io.ReadCloser
	Mode    fs.FileMode // the permission bits
	ModTime time.Time
}

// Entry describes one name in a folder.
type Entry struct {
	Name       string    `json:"name"`
	Type       string    `json:"type"` // file, folder, link or other
	Size       int64     `json:"size"`
	Mode       string    `json:"mode"` // in octal
	ModifiedAt time.Time `json:"modified_at"`
	Target     string    `json:"target"` // where a link points
}

// State returns the state in a task's last checkpoint.
func (c *Client) State(ctx context.Context, id string) ([]byte, error) {
	route, err := taskPath(id, "/state")
	if err != nil {
		return nil, err
	}
	body, _, err := c.download(ctx, request{path: route})
	if err != nil {
		return nil, err
	}
	defer discard(body)
	return io.ReadAll(body)
}

// OpenFile reads a file from a task's newest saved files. Here and in the other
// calls, a relative name starts at the spec's workdir, else at /workspace.
func (c *Client) OpenFile(ctx context.Context, id, name string) (*File, error) {
	return c.taskFiles(id).openFile(ctx, name)
}

// OpenFolder reads a folder of a task's newest saved files as a tar, whose
// names start with the folder's own. The task chose those names and the links:
// to unpack them, use [Client.CopyOut].
func (c *Client) OpenFolder(ctx context.Context, id, name string) (io.ReadCloser, error) {
	return c.taskFiles(id).openFolder(ctx, name)
}

// ReadDir lists a folder of a task's newest saved files.
func (c *Client) ReadDir(ctx context.Context, id, name string) ([]Entry, error) {
	return c.taskFiles(id).readDir(ctx, name)
}

func (c *Client) taskFiles(id string) files {
	return files{
		client: c,
		request: func(rest string) (request, error) {
			route, err := taskPath(id, rest)
			return request{path: route}, err
		},
		workdir: func(ctx context.Context) (string, error) {
			status, err := c.Status(ctx, id)
			return status.Spec.Workdir, err
		},
	}
}

// files reads the files of a task or of a sandbox, which are served alike.
type files struct {
	client  *Client
	request func(rest string) (request, error) // for a path below the holder's own
	workdir func(context.Context) (string, error)
}

func (f files) absolute(ctx context.Context, name string) (string, error) {
	if path.IsAbs(name) {
		return path.Clean(name), nil
	}
	workdir, err := f.workdir(ctx)
	return path.Join(cmp.Or(workdir, "/workspace"), name), err
}

// at returns a request for a file.
func (f files) at(ctx context.Context, name string, query url.Values) (request, error) {
	name, err := f.absolute(ctx, name)
	if err != nil {
		return request{}, err
	}
	req, err := f.request("/files" + name)
	req.query = query
	return req, err
}

// read returns a request to read a path in a format, or in its own if that is empty.
func (f files) read(ctx context.Context, name, format string) (request, error) {
	query := url.Values{}
	if format != "" {
		query.Set("format", format)
	}
	if f.client.masked {
		query.Set("mask", "true")
	}
	req, err := f.at(ctx, name, query)
	req.needsVM = req.needsVM || f.client.masked // a runner does the masking
	return req, err
}

func (f files) openFile(ctx context.Context, name string) (*File, error) {
	req, err := f.read(ctx, name, "")
	if err != nil {
		return nil, err
	}
	body, header, err := f.client.download(ctx, req)
	if err != nil {
		return nil, err
	}
	if header.Get("Content-Type") == "application/json" { // a listing
		discard(body)
		return nil, fmt.Errorf("open %s: %w", name, ErrFolder)
	}
	file := &File{ReadCloser: body, Mode: 0o644}
	if mode, err := strconv.ParseUint(header.Get("Rekindle-File-Mode"), 8, 32); err == nil {
		file.Mode = fs.FileMode(mode).Perm()
	}
	file.ModTime, _ = http.ParseTime(header.Get("Last-Modified")) // zero when unknown
	return file, nil
}

func (f files) openFolder(ctx context.Context, name string) (io.ReadCloser, error) {
	req, err := f.read(ctx, name, "tar")
	if err != nil {
		return nil, err
	}
	body, _, err := f.client.download(ctx, req)
	return body, err
}

func (f files) readDir(ctx context.Context, name string) ([]Entry, error) {
	req, err := f.read(ctx, name, "list")
	if err != nil {
		return nil, err
	}
	var listing struct {
		Entries []Entry `json:"entries"`
	}
	err = f.client.call(ctx, req, &listing)
	return listing.Entries, err
}

// OpenFile reads a file. Here and in the other calls, a relative name starts at
// the spec's workdir, else at /workspace.
func (s *Sandbox) OpenFile(ctx context.Context, name string) (*File, error) {
	return s.files().openFile(ctx, name)
}

// OpenFolder reads a folder as a tar, whose names start with the folder's own.
// The guest chose those names and the links: to unpack them, use [Sandbox.CopyOut].
func (s *Sandbox) OpenFolder(ctx context.Context, name string) (io.ReadCloser, error) {
	return s.files().openFolder(ctx, name)
}

// ReadDir lists a folder.
func (s *Sandbox) ReadDir(ctx context.Context, name string) ([]Entry, error) {
	return s.files().readDir(ctx, name)
}

// WriteFile creates or replaces a file, and the folders that lead to it. The file
// changes only once all of content has arrived.
func (s *Sandbox) WriteFile(ctx context.Context, name string, content io.Reader) error {
	req, err := s.files().at(ctx, name, nil)
	if err != nil {
		return err
	}
	req.method = http.MethodPut
	return s.client.stream(ctx, req, nil, func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
}

// EditFile replaces text in a file of up to 8 MiB, and returns in how many places.
// Text that occurs never, or more often than the edit allows, is an [ErrConflict].
func (s *Sandbox) EditFile(ctx context.Context, name string, edit schemas.Edit) (replacements int, _ error) {
	req, err := s.files().at(ctx, name, nil)
	if err != nil {
		return 0, err
	}
	req.method, req.body, req.once = http.MethodPatch, edit, true
	var result schemas.EditResult
	err = s.client.call(ctx, req, &result)
	return result.Replacements, err
}

// RemoveFile removes a file, a link or an empty folder.
func (s *Sandbox) RemoveFile(ctx context.Context, name string) error { return s.remove(ctx, name, nil) }

// RemoveAll is [Sandbox.RemoveFile], and also removes a folder with all that it holds.
func (s *Sandbox) RemoveAll(ctx context.Context, name string) error {
	return s.remove(ctx, name, url.Values{"recursive": {"true"}})
}

func (s *Sandbox) remove(ctx context.Context, name string, query url.Values) error {
	if name == "" { // or an unset variable would name the working folder
		return fmt.Errorf("remove a file with no name: %w", ErrInvalid)
	}
	req, err := s.files().at(ctx, name, query)
	if err != nil {
		return err
	}
	req.method, req.once = http.MethodDelete, true
	return s.client.call(ctx, req, nil)
}

func (s *Sandbox) files() files {
	return files{
		client: s.client,
		request: func(rest string) (request, error) {
			route, err := s.path(rest)
			return request{path: route, needsVM: true}, err
		},
		workdir: func(ctx context.Context) (string, error) {
			status, err := s.Status(ctx)
			return status.Spec.Workdir, err
		},
	}
}
