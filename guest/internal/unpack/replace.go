package unpack

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/rekindle-vm/rekindle/guest/internal/layout"
)

// Replace writes a file so that no reader sees half of it. It follows a link at
// path. A file that was there keeps its owner, and its mode unless one is given.
func (w Writer) Replace(path string, mode *fs.FileMode, content io.Reader) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := w.MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	kept := fs.FileMode(0o644)
	if old, err := os.Stat(path); err == nil && old.IsDir() {
		return &fs.PathError{Op: "write", Path: path, Err: syscall.EISDIR}
	} else if err == nil {
		stat := old.Sys().(*syscall.Stat_t)
		w.UID, w.GID, kept = int(stat.Uid), int(stat.Gid), old.Mode().Perm()
	}
	return w.place(path, *cmp.Or(mode, &kept), content)
}

// Overwrite writes a file in place, so that those who watch it or have it open see that.
func (w Writer) Overwrite(path string, content io.Reader) error {
	if err := w.MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	_, missing := os.Stat(path)
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NONBLOCK, 0o644) // a FIFO must not block
	if err != nil {
		return err
	}
	if missing != nil {
		err = f.Chown(w.UID, w.GID)
	}
	if err == nil {
		_, err = io.Copy(f, content)
	}
	return cmp.Or(err, f.Close())
}

// place writes a draft beside path, and renames it once it is whole.
func (w Writer) place(path string, mode fs.FileMode, content io.Reader) error {
	draft, err := os.CreateTemp(filepath.Dir(path), layout.DraftPrefix)
	if err != nil {
		return err
	}
	_, err = io.Copy(draft, content)
	if err = cmp.Or(err, draft.Close(), w.own(draft.Name(), mode)); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return nil
}
