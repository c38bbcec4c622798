package platform

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/agent"
	"github.com/rekindle-vm/rekindle/guest/internal/layout"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

// The task's root is an overlay of three layers. From the top:
//
//	upperDir   what the task has changed, which is what checkpoints hold
//	fittingDir what every image is given: mount points and the helper's link
//	imageDir   the image
//
// So nothing of ours is ever written to the upper layer.
const (
	imageDir   = "/stage/image"
	diskDir    = "/stage/disk"
	upperDir   = diskDir + "/upper"
	workDir    = diskDir + "/work"
	ownDir     = "/stage/own"
	fittingDir = ownDir + "/layer"
	rootDir    = "/stage/root"
)

// The first three keep every change whole in the upper layer, where scans read
// it. The disk ends with the VM, so volatile spares the task's fsyncs.
const overlayOptions = "redirect_dir=off,metacopy=off,index=off,xino=off,volatile," +
	"lowerdir=" + fittingDir + ":" + imageDir + ",upperdir=" + upperDir + ",workdir=" + workDir

// buildRoot assembles the task's file system, and makes it this process's root.
func buildRoot(config proto.Config, restore io.Reader, tasks *taskGroup) (agent.Files, error) {
	err := mountAll(
		mount{kind: "ext4", source: "/dev/vda", target: imageDir, flags: unix.MS_RDONLY},
		mount{kind: "ext4", source: "/dev/vdb", target: diskDir, flags: unix.MS_NOATIME, options: "nobarrier,noinit_itable"},
		mount{kind: "tmpfs", target: ownDir, options: "mode=755"},
	)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Mkdir(upperDir, 0o755), os.Mkdir(workDir, 0o755)); err != nil {
		return nil, err
	}
	if err := fit(config); err != nil {
		return nil, fmt.Errorf("prepare the image: %w", err)
	}
	files, err := newChanges(config.Persist, tasks)
	if err != nil {
		return nil, err
	}
	if restore != nil {
		if err := files.tree.Restore(restore); err != nil {
			return nil, fmt.Errorf("restore the checkpoint's files: %w", err)
		}
	}
	if err := mountAll(mount{kind: "overlay", target: rootDir, options: overlayOptions}); err != nil {
		return nil, err
	}
	if err := furnish(config.Memory, tasks); err != nil {
		return nil, err
	}
	return files, enterRoot()
}

// furnish mounts what a container has on top of its image.
func furnish(memory int64, tasks *taskGroup) error {
	at := func(name string) string { return rootDir + resolveIn(rootDir, name) }
	own := at(layout.Dir)
	err := mountAll(
		mount{kind: "proc", target: at("/proc"), flags: inert},
		mount{kind: "sysfs", target: at("/sys"), flags: inert},
		mount{source: string(tasks.cgroup), target: at("/sys") + "/fs/cgroup", flags: unix.MS_BIND},
		mount{target: at("/sys") + "/fs/cgroup", flags: unix.MS_REMOUNT | unix.MS_BIND | unix.MS_RDONLY | inert},
		mount{kind: "tmpfs", target: at("/dev"), flags: unix.MS_NOSUID, options: "mode=755"},
		mount{kind: "devpts", target: at("/dev") + "/pts", flags: unix.MS_NOSUID | unix.MS_NOEXEC, options: "gid=5,mode=620,ptmxmode=666"},
		mount{kind: "tmpfs", target: at("/dev") + "/shm", flags: unix.MS_NOSUID | unix.MS_NODEV, options: "size=" + strconv.FormatInt(memory, 10)},
		mount{kind: "tmpfs", target: own, flags: unix.MS_NOSUID | unix.MS_NODEV, options: "mode=755"},
	)
	if err != nil {
		return err
	}
	if err := errors.Join(makeDevices(at("/dev")), os.Mkdir(at(layout.Bin), 0o755)); err != nil {
		return err
	}
	helper := at(layout.Bin) + "/" + layout.Helper
	if err := bindFile(helperFile, helper); err != nil {
		return err
	}
	for _, name := range etcFiles {
		if err := bindFile(ownDir+name, rootDir+resolveParent(rootDir, name)); err != nil {
			return err
		}
	}
	return nil
}

func bindFile(source, target string) error {
	if _, err := os.Lstat(target); err != nil {
		if err := os.WriteFile(target, nil, 0o644); err != nil {
			return err
		}
	}
	return mountAll(mount{source: source, target: target, flags: unix.MS_BIND})
}

// makeDevices gives a task Docker's devices, and so not the disks or the control port.
func makeDevices(dev string) error {
	var errs []error
	for name, number := range map[string][2]uint32{
		"null": {1, 3}, "zero": {1, 5}, "full": {1, 7}, "random": {1, 8}, "urandom": {1, 9}, "tty": {5, 0},
	} {
		node := dev + "/" + name
		errs = append(errs, unix.Mknod(node, unix.S_IFCHR, int(unix.Mkdev(number[0], number[1]))), os.Chmod(node, 0o666))
	}
	for name, target := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd",
		"stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	} {
		errs = append(errs, os.Symlink(target, dev+"/"+name))
	}
	return errors.Join(errs...)
}

// enterRoot moves the overlay onto "/" first. After a plain chroot the kernel
// would refuse user namespaces, which browsers' sandboxes need.
func enterRoot() error {
	if err := os.Chdir(rootDir); err != nil {
		return err
	}
	if err := mountAll(mount{source: ".", target: "/", flags: unix.MS_MOVE}); err != nil {
		return err
	}
	if err := unix.Chroot("."); err != nil {
		return fmt.Errorf("change root: %w", err)
	}
	return os.Chdir("/")
}
