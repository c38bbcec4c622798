package platform

import (
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// inert is for file systems that hold neither programs nor devices.
const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

type mount struct {
	// kind is the file system's type, and source defaults to it.
	kind, source, target string
	flags                uintptr
	options              string
}

// mountAll mounts in order, and makes the folders to mount on where nothing is.
func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if m.source == "" {
			m.source = m.kind
		}
		if _, err := os.Lstat(m.target); err != nil {
			if err := os.MkdirAll(m.target, 0o755); err != nil {
				return err
			}
		}
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

// pin returns a path to a folder that still leads there once the root has
// changed, and that commands do not come across.
func pin(dir string) (string, error) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", &os.PathError{Op: "open", Path: dir, Err: err}
	}
	return "/proc/self/fd/" + strconv.Itoa(fd), nil
}

// resolveIn follows the links in an absolute path as if root were "/". The
// result, which does not include root, need not exist.
func resolveIn(root, name string) string {
	const maxLinks = 40
	resolved, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(root + next)
		if err != nil || links == maxLinks {
			resolved = next
			continue
		}
		links++
		if path.IsAbs(target) {
			resolved = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return resolved
}

// resolveParent is resolveIn, but leaves a link at the end of the path alone.
func resolveParent(root, name string) string {
	return path.Join(resolveIn(root, path.Dir(name)), path.Base(name))
}
