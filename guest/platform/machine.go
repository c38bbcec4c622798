package platform

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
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
	hostname hostname
	// modules is the path of the modules that are loaded on demand.
	modules string
	layers  *rootfs.Layers
	changes *rootfs.Changes
}

func (m *machine) Mount(setup proto.Setup) (err error) {
	if err := m.size(setup.Memory, setup.Grant); err != nil {
		return fmt.Errorf("limit memory: %w", err)
	}
	m.layers, err = rootfs.MountLayers("/dev/vda", "/dev/vdb", rootfs.Options{
		Persist: setup.Persist, Links: map[string]string{releaseModules(): m.modules},
		DiskOptions: ",no_prefetch_block_bitmaps", // or each VM would hold those of a disk that it may never write
	})
	return err
}

func (m *machine) Enter(setup proto.Setup, restore io.Reader) (_ agent.Files, err error) {
	if m.changes, err = m.layers.Assemble(restore); err != nil {
		return nil, err
	}
	if err := m.switchRoot(setup); err != nil {
		return nil, err
	}
	go func() { log.Printf("watch for starvation: %v", m.endStarvation()) }()
	return files{m.changes, m.taskGroup}, nil
}

// switchRoot fills the task's root, and makes it this process's.
func (m *machine) switchRoot(setup proto.Setup) error {
	dev := inRoot("/dev")
	err := populate(setup,
		mount.Point{Kind: "cgroup2", Source: "cgroup", Target: inRoot("/sys") + "/fs/cgroup", Flags: mount.Inert},
		mount.Point{Kind: "devpts", Target: dev + "/pts", Flags: unix.MS_NOSUID | unix.MS_NOEXEC, Options: "gid=5,mode=620,ptmxmode=666"},
		mount.Point{Kind: "mqueue", Target: dev + "/mqueue", Flags: mount.Inert},
	)
	if err != nil {
		return err
	}
	if err := addKernelDevices(dev); err != nil {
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
	return f.tasks.frozen(func() (err error) {
		if mayServeFiles() { // the kernel writes to a loop device's file, whoever is frozen
			if err := f.FreezeDisk(true); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, f.FreezeDisk(false)) }()
		}
		return rebootIfDamaged(f.Changes.Scan(w))
	})
}

func (f files) ScanLive(w io.Writer, maxBlock time.Duration, starts sync.Locker) (proto.Scanned, error) {
	freeze := f.FreezeDisk
	if mayServeFiles() {
		freeze = func(frozen bool) error { return f.freezeUnderServer(frozen, starts) }
	}
	scanned, err := f.Changes.ScanLive(w, maxBlock, freeze)
	return scanned, rebootIfDamaged(err)
}

// freezeUnderServer is FreezeDisk where a file server may be among the writers that it blocks.
// Freezing waits for the writes under way, so none of them may be waiting for that server.
// Nor may the start of a command, during which the init stands still.
func (f files) freezeUnderServer(frozen bool, starts sync.Locker) error {
	if !frozen {
		defer starts.Unlock()
		return f.FreezeDisk(false)
	}
	starts.Lock()
	return f.tasks.frozen(func() error { return f.FreezeDisk(true) })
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
	if err := m.changes.MountStores(); err != nil { // the command may well have no use for them
		log.Printf("mount a container engine's store: %v", err)
	}
	return m.newLeaf(oomGroup)
}
