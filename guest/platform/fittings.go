package platform

import (
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/internal/layout"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

// etcFiles are mounted over the image's. As in a container, a task may edit
// them but not replace them, and its edits end with the VM.
var etcFiles = []string{"/etc/hostname", "/etc/hosts", "/etc/resolv.conf"}

// fit builds the layer between the image and the task's changes, and the etcFiles.
func fit(config proto.Config) error {
	if err := os.Mkdir(fittingDir, 0o755); err != nil {
		return err
	}
	for _, dir := range []string{"/proc", "/sys", "/dev", "/tmp", layout.Dir, "/etc", layout.SystemBin} {
		if err := fitFolder(resolveIn(imageDir, dir)); err != nil {
			return err
		}
	}
	errs := []error{
		unix.Chmod(fittingDir+resolveIn(imageDir, "/tmp"), 0o1777),
		os.Symlink(layout.Bin+"/"+layout.Helper, fittingDir+resolveIn(imageDir, layout.SystemBin)+"/"+layout.Helper),
		os.Mkdir(ownDir+"/etc", 0o755),
	}
	for _, name := range etcFiles {
		// The empty file hides whatever the image has there, a dangling link too.
		errs = append(errs,
			os.WriteFile(fittingDir+resolveParent(imageDir, name), nil, 0o644),
			os.WriteFile(ownDir+name, []byte(etcContent(name, config)), 0o644))
	}
	return errors.Join(errs...)
}

func etcContent(name string, config proto.Config) string {
	switch name {
	case "/etc/hostname":
		return config.Hostname + "\n"
	case "/etc/hosts":
		return fmt.Sprintf("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n%s\t%s\n",
			config.Network.Address.Addr(), config.Hostname)
	}
	return fmt.Sprintf("nameserver %s\n", config.Network.Gateway)
}

// fitFolder makes a folder and its parents in the layer. An overlay shows the
// topmost folder's attributes, so each takes those that it has in the image.
func fitFolder(dir string) error {
	if _, err := os.Lstat(fittingDir + dir); err == nil {
		return nil
	}
	if err := fitFolder(path.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(fittingDir+dir, 0o755); err != nil {
		return err
	}
	var image unix.Stat_t
	if unix.Lstat(imageDir+dir, &image) != nil || image.Mode&unix.S_IFMT != unix.S_IFDIR {
		return nil
	}
	return errors.Join(
		os.Chown(fittingDir+dir, int(image.Uid), int(image.Gid)),
		unix.Chmod(fittingDir+dir, image.Mode&0o7777),
	)
}
