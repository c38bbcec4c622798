// Package rootfs assembles a task's root from its image and its writable disk,
// and tracks what the task changes there. In a VM the init does so. Under
// gVisor, which can mount neither disk, the runner does.
//
// The root is an overlay of three layers. From the top:
//
//	upper     what the task has changed, which is what checkpoints hold
//	init      what every image is given: mount points, links and Docker's own files
//	image     the image
//
// So nothing of ours is ever written to the upper layer.
package rootfs

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/internal/mount"
)

// Root is where the task's root is mounted, in the working folder.
const Root = "root"

// The layers lie beside the working folder, which is all that gVisor shows its
// guest. The paths are relative because mount options cannot hold every name.
const (
	imageDir = "../image"
	diskDir  = "../disk"
	upperDir = diskDir + "/upper"
	workDir  = diskDir + "/work"
	ownDir   = "../own"
	initDir  = ownDir + "/init"
)

// The first three keep every change whole in the upper layer, where scans read
// it. The disk ends with the VM, so volatile spares the task's fsyncs.
const overlayOptions = "redirect_dir=off,metacopy=off,index=off,xino=off,volatile," +
	"lowerdir=" + initDir + ":" + imageDir + ",upperdir=" + upperDir + ",workdir=" + workDir

// EtcFiles are mounted over the image's. As in a container, a task may edit
// them but not replace them, and its edits end with the VM.
var EtcFiles = []string{"/etc/hostname", "/etc/hosts", "/etc/resolv.conf"}

// Options are those of [MountLayers].
type Options struct {
	// Flags are given to each mount.
	Flags uintptr
	// DiskOptions are added to the writable disk's, and begin with a comma.
	DiskOptions string
	// Persist lists the folders that scans cover. Empty means all.
	Persist []string
	// Links are symbolic links to add to the init layer, with their targets.
	Links map[string]string
}

// Layers are mounted, and hold nothing of a task.
type Layers struct {
	changes *Changes
	flags   uintptr
}

// MountLayers mounts the three layers, from two block devices.
func MountLayers(image, disk string, opts Options) (*Layers, error) {
	err := mount.All(
		mount.Point{Kind: "ext4", Source: image, Target: imageDir, Flags: opts.Flags | unix.MS_RDONLY},
		mount.Point{Kind: "ext4", Source: disk, Target: diskDir, Flags: opts.Flags | unix.MS_NOATIME, Options: "nobarrier,noinit_itable" + opts.DiskOptions},
		mount.Point{Kind: "tmpfs", Target: ownDir, Options: "mode=755"},
	)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Mkdir(upperDir, 0o755), os.Mkdir(workDir, 0o755)); err != nil {
		return nil, err
	}
	if err := makeInitLayer(opts.Links); err != nil {
		return nil, fmt.Errorf("prepare the image: %w", err)
	}
	changes, err := newChanges(NewScope(imageDir, opts.Persist))
	return &Layers{changes: changes, flags: opts.Flags}, err
}

// Assemble mounts Root, having restored a checkpoint's files unless that is nil.
func (l *Layers) Assemble(restore io.Reader) (*Changes, error) {
	if restore != nil {
		if err := l.changes.tree.Restore(restore); err != nil {
			return nil, errors.Join(fmt.Errorf("restore the checkpoint's files: %w", err), l.changes.Close())
		}
	}
	if err := mount.All(mount.Point{Kind: "overlay", Target: Root, Flags: l.flags, Options: overlayOptions}); err != nil {
		return nil, errors.Join(err, l.changes.Close())
	}
	return l.changes, nil
}
