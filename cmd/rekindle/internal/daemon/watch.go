package daemon

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
)

// watchEvery is how often watched files are read. Reading them by name, unlike
// inotify, sees a rename, a swapped symlink and a network file system alike.
const watchEvery = time.Second

// watch gives the contents of some files to apply, now and whenever they change. An empty path
// has no contents. If apply fails, it must leave things as they were.
func (d *Daemon) watch(flags string, apply func(contents [][]byte) error, paths ...string) error {
	first := readAll(paths)
	if err := first.give(apply); err != nil {
		return fmt.Errorf("%s: %w", flags, err)
	}
	if slices.ContainsFunc(paths, isPipe) { // as with <(command), which can be read only once
		return nil
	}
	d.background(func(ctx context.Context) error {
		for tried, previous := first, first; ; {
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(watchEvery):
			}
			now := readAll(paths)
			// Files that are still changing may be half written, and yet parse.
			if now.equal(previous) && !now.equal(tried) {
				tried = now
				if err := now.give(apply); err != nil {
					d.cfg.Log.Error("cannot reload "+flags+"; keeping the last good version", "error", err)
				} else {
					d.cfg.Log.Info("reloaded " + flags)
				}
			}
			previous = now
		}
	})
	return nil
}

func isPipe(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular()
}

// reading is what some files held at one time.
type reading struct {
	contents [][]byte
	err      error
}

func readAll(paths []string) reading {
	r := reading{contents: make([][]byte, len(paths))}
	for i, path := range paths {
		if path != "" {
			data, err := os.ReadFile(path)
			r.contents[i], r.err = bytes.TrimPrefix(data, []byte("\ufeff")), errors.Join(r.err, err)
		}
	}
	return r
}

func (r reading) equal(other reading) bool {
	return (r.err == nil) == (other.err == nil) && slices.EqualFunc(r.contents, other.contents, bytes.Equal)
}

func (r reading) give(apply func([][]byte) error) error {
	if r.err != nil {
		return r.err
	}
	return apply(r.contents)
}
