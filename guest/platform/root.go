package platform

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/internal/layout"
	"github.com/rekindle-vm/rekindle/guest/internal/mount"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/guest/rootfs"
)

// etcDir holds the contents of the rootfs.EtcFiles.
const etcDir = "/etc"

// inRoot is where a path of the task's is, before the init has entered its root.
func inRoot(name string) string { return rootfs.Root + mount.Resolve(rootfs.Root, name) }

// populate mounts what a container has on top of its image, and then the platform's own.
func populate(setup proto.Setup, own ...mount.Point) error {
	dev := inRoot("/dev")
	err := mount.All(append([]mount.Point{
		{Kind: "proc", Target: inRoot("/proc"), Flags: mount.Inert},
		{Kind: "sysfs", Target: inRoot("/sys"), Flags: mount.Inert},
		{Kind: "tmpfs", Target: dev, Flags: unix.MS_NOSUID, Options: "mode=755"},
		{Kind: "tmpfs", Target: dev + "/shm", Flags: unix.MS_NOSUID | unix.MS_NODEV, Options: "size=" + strconv.FormatInt(setup.Memory, 10)},
		{Kind: "tmpfs", Target: inRoot(layout.Dir), Flags: unix.MS_NOSUID | unix.MS_NODEV, Options: "mode=755"},
		{Kind: "tmpfs", Target: etcDir},
	}, own...)...)
	if err != nil {
		return err
	}
	if err := errors.Join(addDevices(dev), os.Mkdir(inRoot(layout.Bin), 0o755)); err != nil {
		return err
	}
	errs := []error{bindFile(helperFile, inRoot(layout.Bin)+"/"+layout.Helper)}
	for _, name := range rootfs.EtcFiles {
		errs = append(errs,
			os.WriteFile(name, []byte(etcContent[name]), 0o644),
			bindFile(name, rootfs.Root+mount.ResolveParent(rootfs.Root, name)))
	}
	return errors.Join(errs...)
}

const standardHosts = `127.0.0.1	localhost
::1	localhost ip6-localhost ip6-loopback
fe00::	ip6-localnet
ff00::	ip6-mcastprefix
ff02::1	ip6-allnodes
ff02::2	ip6-allrouters
`

// etcContent is what the rootfs.EtcFiles begin with. They name no host until the guest has its [hostname].
var etcContent = map[string]string{
	"/etc/hosts":       standardHosts,
	"/etc/resolv.conf": fmt.Sprintf("nameserver %s\n", proto.Gateway),
}

func bindFile(source, target string) error {
	if _, err := os.Lstat(target); err != nil {
		if err := os.WriteFile(target, nil, 0o644); err != nil {
			return err
		}
	}
	return mount.All(mount.Point{Source: source, Target: target, Flags: unix.MS_BIND})
}

func enterRoot(dir string) error {
	if err := unix.Chroot(dir); err != nil {
		return fmt.Errorf("change root: %w", err)
	}
	return os.Chdir("/")
}
