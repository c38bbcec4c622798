package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
)

// A localSource is a folder or an archive on this host.
type localSource struct {
	host *Host
	path string
	want selection
}

// local parses PATH[:TAG]. Both halves may hold colons, so the longest path that exists wins.
func (h *Host) local(text string, preferLayout bool, pin v1.Hash) (Source, error) {
	if text == "" || text[0] == ':' || len(text) > syscall.PathMax {
		return nil, fault.Permanentf("invalid reference: want oci:PATH[:TAG] or docker-archive:PATH[:TAG]")
	}
	var found Source
	for end := len(text); end > 0; end-- {
		if end < len(text) && text[end] != ':' {
			continue
		}
		path, err := filepath.Abs(text[:end])
		if err != nil {
			return nil, err
		}
		if _, _, ok := h.Dirs.locate(path); !ok {
			continue
		}
		found = &localSource{h, path, selection{text[min(end+1, len(text)):], pin, preferLayout}}
		if !strings.Contains(text[:end], ":") { // there is no shorter one
			break
		}
		if f, err := h.Dirs.open(path); err == nil {
			discard(f)
			break
		}
	}
	if found == nil {
		return nil, errOutside
	}
	return found, nil
}

func (s *localSource) Key(context.Context) (string, error) { return imageKey(s.want.pin), nil }

// Alias stands for one version of an archive, or of a layout's index, which
// names all the rest by digest.
func (s *localSource) Alias() string {
	if isSet(s.want.pin) {
		return ""
	}
	f, info, err := openFileOrDir(s.host.Dirs, filepath.Join(s.path, "index.json"))
	if err == nil && !s.want.preferLayout {
		discard(f)
		return ""
	} else if err != nil {
		f, info, err = s.open()
	}
	if err != nil {
		return ""
	}
	defer discard(f)
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok || info.IsDir() {
		return ""
	}
	return fmt.Sprintf("file %q tag %q layout %t inode %d size %d changed %d",
		s.path, s.want.tag, s.want.preferLayout, stat.Ino, stat.Size, stat.Ctim.Nano())
}

// Unchanged is true because any change to the file changes its alias.
func (s *localSource) Unchanged(context.Context, string) bool { return true }

func (s *localSource) Open(ctx context.Context) (*Image, error) {
	img, err := s.openImage(ctx)
	if err == nil {
		img.Local = true
	}
	return img, err
}

func (s *localSource) openImage(ctx context.Context) (*Image, error) {
	f, info, err := s.open()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Permanentf("not found: the runner has no file or folder %s", s.path)
	}
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return s.host.openArchive(ctx, f, s.want)
	}
	discard(f)
	img, err := s.want.from(ctx, folder{s.host.Dirs, s.path})
	if err != nil {
		return nil, err
	}
	img.host, img.cleanup = s.host, func() {}
	return img, nil
}

func (s *localSource) open() (*os.File, fs.FileInfo, error) {
	return openFileOrDir(s.host.Dirs, s.path)
}

// openFileOrDir opens a regular file or a folder.
func openFileOrDir(dirs Dirs, path string) (*os.File, fs.FileInfo, error) {
	f, err := dirs.open(path)
	if err != nil {
		return nil, nil, explainOpen(err)
	}
	info, err := f.Stat()
	if err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		err = fault.Permanentf("%s is neither a file nor a folder", path)
	}
	if err != nil {
		discard(f)
		return nil, nil, err
	}
	return f, info, nil
}

// A folder is a bundle in the host's file system.
type folder struct {
	dirs Dirs
	path string
}

func (d folder) open(name string) (io.ReadCloser, int64, error) {
	f, info, err := openFileOrDir(d.dirs, filepath.Join(d.path, filepath.Clean("/"+name)))
	if err != nil {
		return nil, 0, err
	}
	if info.IsDir() {
		discard(f)
		return nil, 0, fault.Permanentf("%.200q is a folder, not a file", name)
	}
	return f, info.Size(), nil
}

// errOutside is the one answer for every path beyond the allowed folders, so
// that it tells nothing about what is there.
var errOutside = fault.Permanentf("the path is outside the folders that this runner reads images from; upload the image with the CLI, or start the runner with --local-images")

// Dirs are the folders that local images may come from.
type Dirs []string

// NewDirs allows each folder under its given path and under its real one.
func NewDirs(paths []string) (Dirs, error) {
	var dirs Dirs
	for _, path := range paths {
		if path == "" { // Abs would allow the working folder
			return nil, errors.New("a folder for local images has an empty path")
		}
		abs, err := filepath.Abs(path)
		if err != nil {
			return nil, fmt.Errorf("locate %s: %w", path, err)
		}
		dirs = append(dirs, abs)
		if resolved, err := filepath.EvalSymlinks(abs); err == nil {
			dirs = append(dirs, resolved)
		}
	}
	return dirs, nil
}

// locate splits an absolute path at the allowed folder that holds it, by its text alone.
func (d Dirs) locate(path string) (dir, rel string, ok bool) {
	for _, dir := range d {
		if rel, err := filepath.Rel(dir, path); err == nil && filepath.IsLocal(rel) {
			return dir, rel, true
		}
	}
	return "", "", false
}

// open opens a file or folder that lies, links followed, inside the allowed folders.
func (d Dirs) open(path string) (*os.File, error) {
	if slices.Contains(d, "/") {
		return os.OpenFile(path, readFlags, 0)
	}
	f, err := d.openInside(path)
	// A Root refuses all absolute links, so follow those that stay inside.
	// The Root still decides, which leaves no time to swap a link in.
	if errors.Is(err, errOutside) {
		if _, _, ok := d.locate(path); ok {
			if resolved, err := filepath.EvalSymlinks(path); err == nil {
				return d.openInside(resolved)
			}
		}
	}
	return f, err
}

const readFlags = os.O_RDONLY | syscall.O_NONBLOCK | syscall.O_NOCTTY // a pipe must not block us

func (d Dirs) openInside(path string) (*os.File, error) {
	dir, rel, ok := d.locate(path)
	if !ok {
		return nil, errOutside
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer discard(root)
	f, err := root.OpenFile(rel, readFlags, 0)
	if err != nil && !errors.As(err, new(syscall.Errno)) { // the Root's own refusal
		return nil, errOutside
	}
	return f, err
}

// explainOpen marks a failure as permanent if the path caused it, and not the host.
func explainOpen(err error) error {
	for _, cause := range []error{fs.ErrNotExist, fs.ErrPermission, syscall.ENOTDIR, syscall.ELOOP, syscall.ENAMETOOLONG, syscall.EINVAL, syscall.ENXIO} {
		if errors.Is(err, cause) {
			return fault.Permanentf("%w", err)
		}
	}
	return err
}
