package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/checkpoint/tree"
	"github.com/rekindle-vm/rekindle/guest/internal/mount"
)

// engines says which programs use each container store. Docker brings containerd with it.
var engines = map[string]string{tree.DockerStore: "containerd", tree.ContainerdStore: "containerd", tree.PodmanStore: "podman"}

// stores is what MountStores has done.
type stores struct {
	mu   sync.Mutex
	seen []string
	// running says that commands have been started, which may be using a store as it is.
	running bool
}

// MountStores comes before each command. The caller has entered the root.
//
// An overlay cannot keep its changes on another overlay, so on the root a container engine
// would fail, or copy every layer in full. Once one is installed, its store's folder in the upper
// layer is therefore mounted in its place. That is plain ext4, and scans find it where it always was.
func (c *Changes) MountStores() error {
	s := &c.stores
	s.mu.Lock()
	defer s.mu.Unlock()
	var errs []error
	for _, store := range tree.ContainerStores {
		if slices.Contains(s.seen, store) || !installed(engines[store]) {
			continue
		}
		s.seen = append(s.seen, store)
		if dir := mount.Resolve("", store); !c.inImage(dir) && (!s.running || isEmpty(dir)) {
			errs = append(errs, c.mountStore(dir))
		}
	}
	s.running = true
	return errors.Join(errs...)
}

func (c *Changes) mountStore(dir string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, err := os.Lstat(c.upper + dir); err != nil {
		// Changing a folder of the image copies it to the upper layer.
		if err := errors.Join(os.MkdirAll(dir, 0o755), unix.Chown(dir, -1, -1)); err != nil {
			return fmt.Errorf("make %s: %w", dir, err)
		}
	}
	return mount.All(mount.Point{Source: c.upper + dir, Target: dir, Flags: unix.MS_BIND})
}

// inImage reports whether the image has files in a folder, which a mount would hide.
func (c *Changes) inImage(dir string) bool {
	return !isEmpty(fmt.Sprintf("/proc/self/fd/%d%s", c.image.Fd(), dir))
}

func installed(program string) bool {
	return unix.Access("/usr/bin/"+program, unix.X_OK) == nil || unix.Access("/usr/local/bin/"+program, unix.X_OK) == nil
}

func isEmpty(dir string) bool {
	entries, err := os.ReadDir(dir)
	return errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0
}
