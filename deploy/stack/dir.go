package stack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// lockPatience lets a daemon that was just killed finish dying.
const lockPatience = 2 * time.Second

// DefaultDir is the XDG state folder, or /var/lib/rekindle for root.
func DefaultDir() string {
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

// DriverDir is where a data folder keeps its VMs.
func DriverDir(dir string) string { return filepath.Join(dir, "vms") }

func (s *Stack) lockDir(ctx context.Context) (err error) {
	if s.cfg.Dir == "" {
		return errors.New("--dir: name a folder for Rekindle's data")
	}
	if s.cfg.Dir, err = filepath.Abs(s.cfg.Dir); err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	if err := os.MkdirAll(s.cfg.Dir, 0o700); err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	lock := flock.New(filepath.Join(s.cfg.Dir, "lock"))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("--dir: another rekindle is using %s: stop it, or choose another folder", s.cfg.Dir)
	} else if err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	s.onClose(lock.Unlock)
	return nil
}

// subdir makes a folder in the data folder that only this user can enter. It
// closes one that was left open, as by a copy from a backup.
func (s *Stack) subdir(name string) (string, error) {
	dir := filepath.Join(s.cfg.Dir, name)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return dir, err
	}
	return dir, os.Chmod(dir, 0o700)
}
