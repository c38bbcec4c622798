package client

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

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

// CopyOut copies a file or folder to this machine, as a stream. If dest is a
// folder the copy goes inside it, and otherwise it becomes dest; a source that
// ends in "/." stands for a folder's contents.
//
// No name or link in the copy can cause a write outside dest. Links stay links,
// owners and set-id bits are dropped, and a file appears only once it is whole.
func (s *Sandbox) CopyOut(ctx context.Context, source, dest string) error {
	return s.files().copyOut(ctx, source, dest)
}

// CopyIn copies a local file or folder into the sandbox, as a stream. It places
// the copy as [Sandbox.CopyOut] does, and makes the folders that lead to it.
// A dest that ends in "/" is a folder. Permissions and links are kept.
func (s *Sandbox) CopyIn(ctx context.Context, source, dest string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if !info.IsDir() || !namesContents(filepath.ToSlash(source)) {
		if inside, err := s.isFolder(ctx, dest); err != nil {
			return err
		} else if inside {
			dest = path.Join(dest, filepath.Base(source))
		}
	}
	req, err := s.files().at(ctx, dest, url.Values{"mode": {fmt.Sprintf("%o", info.Mode().Perm())}})
	if err != nil {
		return err
	}
	req.method = http.MethodPut
	write := func(w io.Writer) error { return copyFile(w, source) }
	if info.IsDir() {
		req.query, req.header = url.Values{"unpack": {"true"}}, http.Header{"Content-Type": {"application/x-tar"}}
		write = func(w io.Writer) error { return writeTree(tar.NewWriter(w), source, time.Time{}) }
	} else if !info.Mode().IsRegular() { // a pipe cannot be read again, and its mode is not its content's
		req.query = nil
		return s.client.stream(ctx, req, nil, write)
	}
	return s.client.repeat(ctx, req, func() error { return s.client.stream(ctx, req, nil, write) })
}

func (s *Sandbox) isFolder(ctx context.Context, name string) (bool, error) {
	if strings.HasSuffix(name, "/") {
		return true, nil
	}
	switch file, err := s.OpenFile(ctx, name); {
	case err == nil:
		discard(file)
	case errors.Is(err, ErrFolder):
		return true, nil
	case !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrInvalid):
		return false, err
	}
	return false, nil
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
