// Package mount mounts file systems, and finds the places to mount them on.
package mount

import (
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Inert is for file systems that hold neither programs nor devices.
const Inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// Point is one mount.
type Point struct {
	// Kind is the file system's type, and Source defaults to it.
	Kind, Source, Target string
	Flags                uintptr
	Options              string
}

// All mounts in order, and makes the folders to mount on where nothing is.
func All(mounts ...Point) error {
	for _, m := range mounts {
		if m.Source == "" {
			m.Source = m.Kind
		}
		if _, err := os.Lstat(m.Target); err != nil {
			if err := os.MkdirAll(m.Target, 0o755); err != nil {
				return err
			}
		}
		if err := unix.Mount(m.Source, m.Target, m.Kind, m.Flags, m.Options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.Source, m.Target, err)
		}
	}
	return nil
}

// Pin returns a path to a folder that still leads there once the root has
// changed, and that commands do not come across.
func Pin(dir string) (string, error) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", &os.PathError{Op: "open", Path: dir, Err: err}
	}
	return "/proc/self/fd/" + strconv.Itoa(fd), nil
}

// Resolve follows the links in an absolute path as if root were "/". The
// result, which does not include root, need not exist.
func Resolve(root, name string) string {
	const maxLinks = 40
	resolved, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(root + next)
		if err != nil {
			resolved = next
			continue
		}
		if links++; links > maxLinks {
			return next // Going on would have the kernel follow it, out of root.
		}
		if path.IsAbs(target) {
			resolved = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return resolved
}

// ResolveParent is Resolve, but leaves a link at the end of the path alone.
func ResolveParent(root, name string) string {
	return path.Join(Resolve(root, path.Dir(name)), path.Base(name))
}
