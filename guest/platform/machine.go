package platform

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/agent"
	"github.com/rekindle-vm/rekindle/guest/internal/mount"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/guest/rootfs"
)

// machine is the [agent.Platform] of a VM.
type machine struct {
	*taskGroup
	random   *os.File
	hostname string
}

func (m *machine) Setup(config proto.Config, restore io.Reader) (agent.Files, error) {
	m.hostname = config.Hostname
	if err := errors.Join(setTime(config.Time), m.reseed(config.Entropy), setHostname(config.Hostname)); err != nil {
		return nil, err
	}
	if err := m.size(config.Memory, config.Grant); err != nil {
		return nil, fmt.Errorf("limit memory: %w", err)
	}
	changes, err := rootfs.Assemble("/dev/vda", "/dev/vdb", 0, config.Persist, restore)
	if err != nil {
		return nil, err
	}
	if err := m.switchRoot(config); err != nil {
		return nil, err
	}
	go func() { log.Printf("watch for starvation: %v", m.endStarvation()) }()
	return files{changes, m.taskGroup}, nil
}

// switchRoot fills the task's root, and makes it this process's.
func (m *machine) switchRoot(config proto.Config) error {
	cgroups := inRoot("/sys") + "/fs/cgroup"
	err := populate(config,
		mount.Point{Source: string(m.cgroup), Target: cgroups, Flags: unix.MS_BIND},
		mount.Point{Target: cgroups, Flags: unix.MS_REMOUNT | unix.MS_BIND | unix.MS_RDONLY | mount.Inert},
		mount.Point{Kind: "devpts", Target: inRoot("/dev") + "/pts", Flags: unix.MS_NOSUID | unix.MS_NOEXEC, Options: "gid=5,mode=620,ptmxmode=666"},
	)
	if err != nil {
		return err
	}
	// After a plain chroot the kernel would refuse user namespaces, which browsers' sandboxes need.
	if err := os.Chdir(rootfs.Root); err != nil {
		return err
	}
	if err := mount.All(mount.Point{Source: ".", Target: "/", Flags: unix.MS_MOVE}); err != nil {
		return err
	}
	return enterRoot(".")
}

// files is the [agent.Files] of a VM.
type files struct {
	*rootfs.Changes
	tasks *taskGroup
}

func (f files) Scan(w io.Writer) error {
	return f.tasks.frozen(func() error { return rebootIfDamaged(f.Changes.Scan(w)) })
}

func (f files) ScanLive(w io.Writer, maxBlock time.Duration) (proto.Scanned, error) {
	scanned, err := f.Changes.ScanLive(w, maxBlock, f.FreezeDisk)
	return scanned, rebootIfDamaged(err)
}

func (f files) Changed() (bool, error) {
	changed, err := f.Changes.Changed()
	return changed, rebootIfDamaged(err)
}

func rebootIfDamaged(err error) error {
	if errors.Is(err, rootfs.ErrLostWrites) {
		log.Print(err)
		return Reboot()
	}
	return err
}

func (m *machine) NewGroup(oomGroup bool) (agent.Group, error) {
	return m.newLeaf(oomGroup)
}
