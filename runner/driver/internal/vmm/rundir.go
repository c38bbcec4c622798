package vmm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/gofrs/flock"

	"github.com/rekindle-vm/rekindle/runner/internal/cgroup"
)

const (
	runDirPrefix = "vm-"
	// cgroupLink, in a run folder, points to its cgroup. The runner that sweeps it up
	// may itself run elsewhere in the hierarchy.
	cgroupLink = "cgroup"
	// freezerLink points to a second cgroup, where the first cannot be frozen.
	freezerLink = "freezer"
)

// RunDir is one machine's place on the host: a private folder, and the cgroup of
// the monitor started in it. Its owner holds a lock on the folder, which is
// how Sweep tells it from a leftover.
type RunDir struct {
	// Path is for the driver's own files. Its base name is unique and can serve as an id.
	Path string
	// Fork, if set, is called on a thread that ends with the monitor. It calls start, which
	// starts the monitor, there or on a [Thread].
	Fork func(start func() error) error

	groups  []cgroup.Group
	lock    *flock.Flock
	cleaner *exec.Cmd
}

// NewRunDir makes a run folder under root.
func NewRunDir(root string) (_ *RunDir, err error) {
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, fmt.Errorf("make the machines' folder: %w", err)
	}
	// Keeps Sweep away while the new folder is still unlocked.
	rootLock := folderLock(root)
	if err := rootLock.RLock(); err != nil {
		return nil, fmt.Errorf("lock the machines' folder: %w", err)
	}
	defer func() { err = errors.Join(err, rootLock.Unlock()) }()

	dir, err := os.MkdirTemp(root, runDirPrefix)
	if err != nil {
		return nil, fmt.Errorf("make a machine's folder: %w", err)
	}
	lock := folderLock(dir)
	if err := lock.Lock(); err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	return &RunDir{Path: dir, lock: lock}, nil
}

// Remove deletes the run folder and its cgroups. The monitor must have ended.
func (d *RunDir) Remove() error {
	var err error
	for _, link := range []string{cgroupLink, freezerLink} {
		if path, linkErr := os.Readlink(filepath.Join(d.Path, link)); linkErr == nil {
			err = errors.Join(err, cgroup.Remove(path))
		}
	}
	if err == nil { // otherwise the links stay, for the next sweep
		err = os.RemoveAll(d.Path)
	}
	return errors.Join(err, d.stopCleaner(), d.lock.Unlock())
}

// Sweep removes the run folders under root, and the cgroups, whose owners are dead. It is
// safe while other processes run machines there.
func Sweep(root string) error {
	sweepGroups()
	rootLock := folderLock(root)
	if err := rootLock.Lock(); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	names, err := fs.Glob(os.DirFS(root), runDirPrefix+"*")
	errs := []error{err}
	for _, name := range names {
		dir := filepath.Join(root, name)
		lock := folderLock(dir)
		if abandoned, err := lock.TryLock(); abandoned {
			errs = append(errs, (&RunDir{Path: dir, lock: lock}).Remove())
		} else if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(append(errs, rootLock.Unlock())...)
}

func folderLock(dir string) *flock.Flock { return flock.New(dir, flock.SetFlag(os.O_RDONLY)) }

// cleanerScript waits for its input to end, which only the runner's death does.
// A cgroup can be removed once the monitor, which dies too, has left it.
const cleanerScript = `
read -r _
group=$(readlink "$1/` + cgroupLink + `")
for _ in $(seq 300); do
	if [ ! -d "$group" ] || rmdir "$group"; then exec rm -rf "$1"; fi
	sleep 0.1
done`

// StartCleaner has the run folder removed as soon as this process dies, and not only
// at the next Sweep. The cleaner is a shell, which costs a machine far less
// memory than a second copy of this program would.
func (d *RunDir) StartCleaner() error {
	cmd := exec.Command("/bin/sh", "-c", cleanerScript, "rekindle-cleaner", d.Path)
	cmd.Env = []string{"PATH=/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	_, err := cmd.StdinPipe() // cmd holds it open until Wait
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("start a machine's cleaner: %w", err)
	}
	d.cleaner = cmd
	return nil
}

// stopCleaner ends the cleaner, if any, before it has done anything.
func (d *RunDir) stopCleaner() error {
	if d.cleaner == nil {
		return nil
	}
	killErr := d.cleaner.Process.Kill()
	err := d.cleaner.Wait()
	if _, killed := errors.AsType[*exec.ExitError](err); killed {
		return nil
	}
	return errors.Join(killErr, err)
}
