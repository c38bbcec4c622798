package source

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
)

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

// explainOpen makes permanent the failures that lie in the path and not in the host's health.
func explainOpen(err error) error {
	for _, cause := range []error{fs.ErrNotExist, fs.ErrPermission, syscall.ENOTDIR, syscall.ELOOP, syscall.ENAMETOOLONG, syscall.EINVAL, syscall.ENXIO} {
		if errors.Is(err, cause) {
			return fault.Permanentf("%w", err)
		}
	}
	return err
}
