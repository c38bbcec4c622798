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
func populate(config proto.Config, own ...mount.Point) error {
	dev := inRoot("/dev")
	err := mount.All(append([]mount.Point{
		{Kind: "proc", Target: inRoot("/proc"), Flags: mount.Inert},
		{Kind: "sysfs", Target: inRoot("/sys"), Flags: mount.Inert},
		{Kind: "tmpfs", Target: dev, Flags: unix.MS_NOSUID, Options: "mode=755"},
		{Kind: "tmpfs", Target: dev + "/shm", Flags: unix.MS_NOSUID | unix.MS_NODEV, Options: "size=" + strconv.FormatInt(config.Memory, 10)},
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
			os.WriteFile(name, []byte(etcContent(name, config)), 0o644),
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

func etcContent(name string, config proto.Config) string {
	switch {
	case name == "/etc/resolv.conf":
		return fmt.Sprintf("nameserver %s\n", proto.Gateway)
	case name == "/etc/hosts" && config.Hostname != "":
		return standardHosts + hostsLine(config.Hostname)
	case name == "/etc/hosts":
		return standardHosts
	case config.Hostname != "":
		return config.Hostname + "\n"
	}
	return ""
}

var ownAddress = proto.GuestPrefix.Addr().String()

func hostsLine(name string) string { return ownAddress + "\t" + name + "\n" }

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
