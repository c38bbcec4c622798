package rootfs

import (
	"errors"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/internal/layout"
	"github.com/rekindle-vm/rekindle/guest/internal/mount"
)

// makeInitLayer builds the layer between the image and the task's changes.
func makeInitLayer() error {
	if err := os.Mkdir(initDir, 0o755); err != nil {
		return err
	}
	for _, dir := range []string{"/proc", "/sys", "/dev", "/tmp", layout.Dir, "/etc", layout.SystemBin} {
		if err := addInitFolder(mount.Resolve(imageDir, dir)); err != nil {
			return err
		}
	}
	errs := []error{
		unix.Chmod(initDir+mount.Resolve(imageDir, "/tmp"), 0o1777),
		os.Symlink(layout.Bin+"/"+layout.Helper, initDir+mount.Resolve(imageDir, layout.SystemBin)+"/"+layout.Helper),
	}
	for _, name := range EtcFiles {
		// The empty file hides whatever the image has there, a dangling link too.
		errs = append(errs, os.WriteFile(initDir+mount.ResolveParent(imageDir, name), nil, 0o644))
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
