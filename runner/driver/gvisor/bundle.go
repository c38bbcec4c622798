package gvisor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/cavaliergopher/cpio"
	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/rootfs"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
)

// guestDir, in a bundle, is all that the sandbox sees of the host.
const guestDir = "guest"

// bundle is what runsc starts from: a tmpfs with the init in it, and a network
// interface. Both live in the namespaces of a thread, and have no name on the host.
type bundle struct {
	dir    string
	thread *vmm.Thread // works in guestDir
	link   *vmm.PacketLink
	// The disks are mounted when the guest is configured.
	image, disk *os.File
}

func newBundle(runDir *vmm.RunDir, guest driver.Guest, spec driver.Spec) (*bundle, error) {
	b := &bundle{dir: filepath.Join(runDir.Path, "bundle"), thread: vmm.NewThread()}
	err := b.openDisks(runDir, spec)
	if err == nil {
		err = b.thread.Do(func() (err error) {
			if err := b.enter(); err != nil {
				return fmt.Errorf("make the sandbox's folder: %w", err)
			}
			if err := errors.Join(unpackPrograms(guest.Initramfs), describe(spec), pinTo(spec.VCPUs)); err != nil {
				return err
			}
			b.link, err = newLink()
			return err
		})
	}
	if err != nil {
		return nil, errors.Join(err, b.close())
	}
	return b, nil
}

func (b *bundle) openDisks(runDir *vmm.RunDir, spec driver.Spec) (err error) {
	if b.image, err = os.Open(spec.RootDisk); err != nil {
		return fmt.Errorf("open the root disk: %w", err)
	}
	b.disk, err = runDir.NewFile()
	return err
}

// enter moves the calling thread into new namespaces, and into guestDir.
func (b *bundle) enter() error {
	if err := vmm.EnterNamespaces(); err != nil {
		return err
	}
	if err := os.Mkdir(b.dir, 0o700); err != nil {
		return err
	}
	if err := unix.Mount("bundle", b.dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755,size=64m"); err != nil {
		return fmt.Errorf("mount a tmpfs: %w", err)
	}
	// So that the task's root, which is mounted later, reaches runsc's namespaces.
	if err := unix.Mount("", b.dir, "", unix.MS_SHARED, ""); err != nil {
		return fmt.Errorf("share the tmpfs: %w", err)
	}
	for _, name := range []string{rootfs.Root, "dev", "etc", "proc", "sys"} {
		if err := os.MkdirAll(filepath.Join(b.dir, guestDir, name), 0o755); err != nil {
			return err
		}
	}
	return os.Chdir(filepath.Join(b.dir, guestDir))
}

// unpackPrograms copies the init and the helper into the working folder.
func unpackPrograms(initramfs string) (err error) {
	f, err := os.Open(initramfs)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	archive := cpio.NewReader(f)
	for missing := 2; missing > 0; {
		entry, err := archive.Next()
		if err != nil {
			return fmt.Errorf("find the init and the helper in %s: %w", initramfs, err)
		}
		if entry.Name == "init" || entry.Name == "helper" {
			if err := writeProgram(entry.Name, archive); err != nil {
				return err
			}
			missing--
		}
	}
	return nil
}

func writeProgram(name string, content io.Reader) error {
	f, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Chmod(0o755), f.Close())
}

// close ends the namespaces, and with them the mounts. runsc must have ended.
func (b *bundle) close() error {
	defer b.thread.Stop()
	var errs []error
	if b.link != nil {
		errs = append(errs, b.link.Close())
	}
	for _, f := range []*os.File{b.image, b.disk} {
		if f != nil {
			errs = append(errs, f.Close())
		}
	}
	return errors.Join(errs...)
}
