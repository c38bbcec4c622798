package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// lockTimeout lets a daemon that was just killed finish dying.
const lockTimeout = 2 * time.Second

// defaultDir is the XDG state folder, or /var/lib/rekindle for root.
func defaultDir() string {
	if os.Geteuid() == 0 {
		return "/var/lib/rekindle"
	}
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "rekindle")
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(home, ".local", "state", "rekindle")
}

// driverDir is where a data folder keeps its VMs.
func driverDir(dir string) string { return filepath.Join(dir, "vms") }

var errDirInUse = errors.New("another rekindle is using")

func (d *Daemon) lockDir(ctx context.Context) (err error) {
	if d.cfg.Dir == "" {
		return errors.New("--dir: name a folder for Rekindle's data")
	}
	if d.cfg.Dir, err = filepath.Abs(d.cfg.Dir); err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	if err := os.MkdirAll(d.cfg.Dir, 0o700); err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	lock := flock.New(filepath.Join(d.cfg.Dir, "lock"))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("--dir: %w %s: stop it, or choose another folder", errDirInUse, d.cfg.Dir)
	} else if err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	d.onClose(lock.Unlock)
	return nil
}

// subdir makes a folder in the data folder that only this user can enter. It also
// corrects the mode of an existing one, which a restore from a backup may have widened.
func (d *Daemon) subdir(name string) (string, error) {
	dir := filepath.Join(d.cfg.Dir, name)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return dir, err
	}
	return dir, os.Chmod(dir, 0o700)
}
