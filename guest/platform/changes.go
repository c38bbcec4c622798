package platform

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/checkpoint/tree"
)

// changes is the [agent.Files] of a VM: the overlay's upper layer.
type changes struct {
	tree  *tree.Tree
	scope tree.Options
	disk  *os.File
	tasks *taskGroup
}

func newChanges(persist []string, tasks *taskGroup) (*changes, error) {
	// The upper layer knows files by their real paths: /lib/x is /usr/lib/x there.
	var scope tree.Options
	for _, dir := range persist {
		scope.Include = append(scope.Include, resolveIn(imageDir, dir))
	}
	for _, dir := range []string{"/tmp", "/run", "/dev", "/proc", "/sys"} {
		scope.Exclude = append(scope.Exclude, resolveIn(imageDir, dir))
	}
	for _, file := range etcFiles {
		scope.Exclude = append(scope.Exclude, resolveParent(imageDir, file))
	}
	pinned, err := pin(diskDir)
	if err != nil {
		return nil, err
	}
	disk, err := os.Open(diskDir)
	if err != nil {
		return nil, err
	}
	return &changes{tree: tree.New(pinned+"/upper", scope), scope: scope, disk: disk, tasks: tasks}, nil
}

func (c *changes) Scan(w io.Writer) error {
	return c.tasks.frozen(func() error {
		// Writing pages out makes the next store through a mapping change the
		// file's times. A full disk has lost no data that a scan could see.
		if err := unix.Syncfs(int(c.disk.Fd())); errors.Is(err, unix.EIO) {
			// The kernel says so only once, and the next scan would take damaged files for sound.
			log.Print("the host has lost writes to the disk; its own may be full")
			return Reboot()
		} else if err != nil && !errors.Is(err, unix.ENOSPC) {
			return fmt.Errorf("sync the disk: %w", err)
		}
		return c.tree.Scan(w)
	})
}

func (c *changes) Commit() { c.tree.Commit() }

func (c *changes) Persisted(name string) bool {
	name = resolveParent("", name)
	covers := func(dir string) bool { return dir == "/" || name == dir || tree.Below(name, dir) }
	included := len(c.scope.Include) == 0 || slices.ContainsFunc(c.scope.Include, covers)
	return included && !slices.ContainsFunc(c.scope.Exclude, covers)
}
