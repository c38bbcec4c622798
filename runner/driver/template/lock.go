package template

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gofrs/flock"
)

var errBusy = errors.New("another process holds the lock")

// The two ways to lock a folder.
var (
	shared    = (*flock.Flock).TryRLock
	exclusive = (*flock.Flock).TryLock
)

// lock locks a folder without waiting.
func lock(dir string, try func(*flock.Flock) (bool, error)) (release func(), err error) {
	l := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	release = func() { _ = l.Unlock() } // Unlocking an open file cannot fail.
	locked, err := try(l)
	if err == nil && (!locked || replaced(l)) {
		err = errBusy
	}
	if err != nil {
		release()
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return release, nil
}

// replaced reports whether the folder was removed or renamed before it was locked.
func replaced(l *flock.Flock) bool {
	locked, err1 := l.Stat()
	named, err2 := os.Stat(l.Path())
	return err1 != nil || err2 != nil || !os.SameFile(locked, named)
}

// awaitLock locks a folder exclusively.
func awaitLock(ctx context.Context, dir string) (release func(), err error) {
	for ctx.Err() == nil {
		if release, err = lock(dir, exclusive); !errors.Is(err, errBusy) {
			return release, err
		}
		time.Sleep(20 * time.Millisecond)
	}
	return nil, fmt.Errorf("lock %s: %w", dir, context.Cause(ctx))
}
