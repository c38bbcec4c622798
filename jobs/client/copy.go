package client

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"
)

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
	return s.client.retryRequest(ctx, req, func() error { return s.client.stream(ctx, req, nil, write) })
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

// CopyOut is [Sandbox.CopyOut] for a task's newest saved files.
func (c *Client) CopyOut(ctx context.Context, id, source, dest string) error {
	return c.taskFiles(id).copyOut(ctx, source, dest)
}

// copyOut places a copy as cp -r does.
func (f files) copyOut(ctx context.Context, source, dest string) error {
	contents := namesContents(source)
	source, err := f.absolute(ctx, source)
	if err != nil {
		return err
	}
	file, err := f.openFile(ctx, source)
	if err == nil {
		defer discard(file)
		return saveFile(file, path.Base(source), dest)
	}
	if !errors.Is(err, ErrFolder) {
		return err
	}
	archive, err := f.openFolder(ctx, source)
	if err != nil {
		return err
	}
	defer discard(archive)
	inner := "."
	if isFolder(dest) && !contents {
		inner = path.Base(source)
	}
	root, err := openFolder(dest, inner)
	if err != nil {
		return err
	}
	defer discard(root)
	return unpack(root, archive, strings.Trim(path.Base(source), "/"), f.client.onSkippedFile)
}

// namesContents reports whether a folder's path asks for what it holds, and not for the folder itself.
func namesContents(folder string) bool {
	last := path.Base(folder)
	return last == "." || last == ".." || last == "/"
}

func isFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

func saveFile(file *File, name, dest string) error {
	if !isFolder(dest) {
		if info, err := os.Lstat(dest); err == nil && !info.Mode().IsRegular() {
			return writeThrough(dest, file)
		}
		if dir, base := filepath.Split(dest); base != "" {
			dest, name = cmp.Or(dir, "."), base
		}
	}
	root, err := os.OpenRoot(dest)
	if err != nil {
		return err
	}
	defer discard(root)
	return replaceFile(root, name, file, file.Mode, file.ModTime)
}

// writeThrough writes to a device, pipe or link that the user named, such as /dev/stdout.
func writeThrough(dest string, content io.Reader) error {
	f, err := os.OpenFile(dest, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return cmp.Or(err, f.Close())
}

// openFolder opens the folder inner of dest, and creates both.
func openFolder(dest, inner string) (*os.Root, error) {
	if err := os.Mkdir(dest, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	outer, err := os.OpenRoot(dest)
	if err != nil {
		return nil, err
	}
	defer discard(outer)
	if err := makeFolder(outer, inner, 0o777); err != nil {
		return nil, err
	}
	return outer.OpenRoot(inner)
}

var errSpecialFile = errors.New("it is not a file, folder or link")

// unpack writes what a tar has under the folder top. A guest chose its names and
// links, so every write goes through root, which none of them can leave. Owners
// and set-id bits are dropped.
func unpack(root *os.Root, archive io.Reader, top string, skipped func(name string)) error {
	for entries := tar.NewReader(archive); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			// A download that failed after its last whole entry says so only here.
			_, err = io.Copy(io.Discard, archive)
			return err
		}
		if err != nil {
			return fmt.Errorf("read the folder: %w", err)
		}
		if err := unpackEntry(root, top, header, entries); errors.Is(err, errSpecialFile) {
			skipped(header.Name)
		} else if err != nil {
			return fmt.Errorf("copy %s: %w", header.Name, err)
		}
	}
}

func unpackEntry(root *os.Root, top string, header *tar.Header, content io.Reader) error {
	local := func(name string) string { return filepath.Clean(strings.TrimPrefix(name, top+"/")) }
	name, mode := local(header.Name), fs.FileMode(header.Mode).Perm()
	if err := root.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return makeFolder(root, name, mode|0o700) // it must stay open to what follows
	case tar.TypeReg:
		return replaceFile(root, name, content, mode, header.ModTime)
	case tar.TypeSymlink:
		return replace(root, name, func(temp string) error { return root.Symlink(header.Linkname, temp) })
	case tar.TypeLink:
		return replace(root, name, func(temp string) error { return root.Link(local(header.Linkname), temp) })
	}
	return errSpecialFile
}

// makeFolder replaces a link of that name, which an earlier copy may have left.
func makeFolder(root *os.Root, name string, mode fs.FileMode) error {
	if info, err := root.Lstat(name); err == nil && info.Mode().Type() == fs.ModeSymlink {
		if err := root.Remove(name); err != nil {
			return err
		}
	}
	return root.MkdirAll(name, mode)
}

func replaceFile(root *os.Root, name string, content io.Reader, mode fs.FileMode, modified time.Time) error {
	return replace(root, name, func(temp string) error {
		f, err := root.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return err
		}
		_, err = io.Copy(f, content)
		return cmp.Or(err, f.Close(), root.Chtimes(temp, time.Time{}, modified))
	})
}

// replace creates a file beside name and renames it, so that a cut-off download
// leaves nothing, and a link at name is replaced and not followed.
func replace(root *os.Root, name string, create func(temp string) error) error {
	temp := filepath.Join(filepath.Dir(name), ".rekindle-"+rand.Text())
	defer func() { _ = root.Remove(temp) }() // gone already, if all went well
	if err := create(temp); err != nil {
		return err
	}
	return root.Rename(temp, name)
}
