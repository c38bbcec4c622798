package rootfs

import (
	"errors"
	"maps"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/internal/layout"
	"github.com/rekindle-vm/rekindle/guest/internal/mount"
)

// makeInitLayer builds the layer between the image and the task's changes.
func makeInitLayer(ownLinks map[string]string) error {
	if err := os.Mkdir(initDir, 0o755); err != nil {
		return err
	}
	links := map[string]string{layout.SystemBin + "/" + layout.Helper: layout.Bin + "/" + layout.Helper, "/etc/mtab": "/proc/mounts"}
	maps.Copy(links, ownLinks)
	dirs := []string{"/proc", "/sys", "/dev", "/tmp", layout.Dir, "/etc"}
	for name := range links {
		dirs = append(dirs, path.Dir(name))
	}
	for _, dir := range dirs {
		if err := addInitFolder(mount.Resolve(imageDir, dir)); err != nil {
			return err
		}
	}
	errs := []error{unix.Chmod(initDir+mount.Resolve(imageDir, "/tmp"), 0o1777)}
	// An empty file hides whatever the image has there, a dangling link too.
	// By the last, programs tell that they have no desktop and no systemd.
	for _, name := range append(EtcFiles, "/.dockerenv") {
		errs = append(errs, os.WriteFile(initDir+mount.ResolveParent(imageDir, name), nil, 0o644))
	}
	for name, target := range links {
		errs = append(errs, os.Symlink(target, initDir+mount.ResolveParent(imageDir, name)))
	}
	return errors.Join(errs...)
}

// addInitFolder makes a folder and its parents in the layer. An overlay shows the
// topmost folder's attributes, so each takes those that it has in the image.
func addInitFolder(dir string) error {
	if _, err := os.Lstat(initDir + dir); err == nil {
		return nil
	}
	if err := addInitFolder(path.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(initDir+dir, 0o755); err != nil {
		return err
	}
	var image unix.Stat_t
	if unix.Lstat(imageDir+dir, &image) != nil || image.Mode&unix.S_IFMT != unix.S_IFDIR {
		return nil
	}
	return errors.Join(
		os.Chown(initDir+dir, int(image.Uid), int(image.Gid)),
		unix.Chmod(initDir+dir, image.Mode&0o7777),
	)
}
