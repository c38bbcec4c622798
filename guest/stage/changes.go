package stage

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/checkpoint/tree"
	"github.com/rekindle-vm/rekindle/guest/internal/mount"
)

// Scope is the part of a root that checkpoints cover.
type Scope tree.Options

// NewScope takes the folders to persist, or none for all.
func NewScope(root string, persist []string) Scope {
	// The upper layer knows files by their real paths: /lib/x is /usr/lib/x there.
	var s Scope
	for _, dir := range persist {
		s.Include = append(s.Include, mount.Resolve(root, dir))
	}
	for _, dir := range []string{"/tmp", "/run", "/dev", "/proc", "/sys"} {
		s.Exclude = append(s.Exclude, mount.Resolve(root, dir))
	}
	for _, file := range EtcFiles {
		s.Exclude = append(s.Exclude, mount.ResolveParent(root, file))
	}
	return s
}

// Persisted reports whether a path is covered. The caller has entered the root.
func (s Scope) Persisted(name string) bool {
	name = mount.ResolveParent("", name)
	covers := func(dir string) bool { return dir == "/" || name == dir || tree.Below(name, dir) }
	included := len(s.Include) == 0 || slices.ContainsFunc(s.Include, covers)
	return included && !slices.ContainsFunc(s.Exclude, covers)
}

// ErrLostWrites must end the machine. The kernel reports it only once, so the
// next scan would take damaged files for sound.
var ErrLostWrites = errors.New("the host has lost writes to the disk; its own may be full")

// Changes tracks the overlay's upper layer, from any thread and any root.
type Changes struct {
	Scope
	tree *tree.Tree
	disk *os.File
}

func newChanges(scope Scope) (*Changes, error) {
	disk, err := os.Open(diskDir)
	if err != nil {
		return nil, err
	}
	upper := fmt.Sprintf("/proc/self/fd/%d/upper", disk.Fd())
	return &Changes{Scope: scope, tree: tree.New(upper, tree.Options(scope)), disk: disk}, nil
}

// Scan writes the changes since the last Commit. The task must be frozen.
func (c *Changes) Scan(w io.Writer) error {
	// Writing pages out makes the next store through a mapping change the
	// file's times. A full disk has lost no data that a scan could see.
	if err := unix.Syncfs(int(c.disk.Fd())); errors.Is(err, unix.EIO) {
		return ErrLostWrites
	} else if err != nil && !errors.Is(err, unix.ENOSPC) {
		return fmt.Errorf("sync the disk: %w", err)
	}
	return c.tree.Scan(w)
}

// Commit records that the last Scan is stored.
func (c *Changes) Commit() { c.tree.Commit() }

// Close lets go of the disk.
func (c *Changes) Close() error { return c.disk.Close() }
