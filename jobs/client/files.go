package client

import (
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
)

// ErrFolder is returned by [Client.OpenFile] for a folder.
var ErrFolder = errors.New("is a folder")

// File is the content of a file that a task saved. Reading one that was cut off fails.
type File struct {
	io.ReadCloser
	Mode    fs.FileMode // the permission bits
	ModTime time.Time
}

// Entry describes one name in a folder that a task saved.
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
	body, _, err := c.open(ctx, id, request{path: "/state"})
	if err != nil {
		return nil, err
	}
	defer discard(body)
	return io.ReadAll(body)
}

// OpenFile reads a file, by its absolute path, from a task's newest saved files.
func (c *Client) OpenFile(ctx context.Context, id, name string) (*File, error) {
	body, header, err := c.open(ctx, id, request{path: filePath(name)})
	if err != nil {
		return nil, err
	}
	if isListing(header) {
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

// OpenFolder reads a folder of a task's newest saved files as a tar, whose
// names start with the folder's own. The task chose those names and the links:
// unpack through an [os.Root].
func (c *Client) OpenFolder(ctx context.Context, id, name string) (io.ReadCloser, error) {
	body, _, err := c.open(ctx, id, request{path: filePath(name), query: url.Values{"format": {"tar"}}})
	return body, err
}

// ReadDir lists a folder of a task's newest saved files.
func (c *Client) ReadDir(ctx context.Context, id, name string) ([]Entry, error) {
	route, err := taskPath(id, filePath(name))
	if err != nil {
		return nil, err
	}
	var listing struct {
		Entries []Entry `json:"entries"`
	}
	err = c.call(ctx, request{path: route, query: url.Values{"format": {"list"}}}, &listing)
	return listing.Entries, err
}

func filePath(name string) string { return "/files" + path.Clean("/"+name) }

func isListing(header http.Header) bool { return header.Get("Content-Type") == "application/json" }

// open starts a download from a path below the task's own.
func (c *Client) open(ctx context.Context, id string, req request) (body io.ReadCloser, header http.Header, err error) {
	if req.path, err = taskPath(id, req.path); err != nil {
		return nil, nil, err
	}
	err = c.persist(ctx, c.callPatience, false, func(func()) (err error) {
		body, header, err = c.send(ctx, req)
		return err
	})
	return body, header, err
}
