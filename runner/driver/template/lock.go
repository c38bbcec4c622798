package template

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

var errBusy = errors.New("another process is at work there")

// lock locks a folder without waiting.
func lock(dir string, how int) (release func(), err error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	// Closing alone would not do: a child between fork and exec shares the lock.
	release = func() { _, _ = unix.Flock(int(f.Fd()), unix.LOCK_UN), f.Close() }
	err = unix.Flock(int(f.Fd()), how|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) || err == nil && !stillAt(f, dir) {
		err = errBusy
	}
	if err != nil {
		release()
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return release, nil
}

func stillAt(f *os.File, path string) bool {
	opened, err1 := f.Stat()
	named, err2 := os.Stat(path)
	return err1 == nil && err2 == nil && os.SameFile(opened, named)
}

// awaitLock locks a folder exclusively.
func awaitLock(ctx context.Context, dir string) (release func(), err error) {
	for ctx.Err() == nil {
		if release, err = lock(dir, unix.LOCK_EX); !errors.Is(err, errBusy) {
			return release, err
		}
		time.Sleep(20 * time.Millisecond)
	}
	return nil, fmt.Errorf("lock %s: %w", dir, context.Cause(ctx))
}
