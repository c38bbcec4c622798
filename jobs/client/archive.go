package client

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// archiveTime is the time of every uploaded file, so that a digest depends on
// names, modes and contents alone. It is not 1970, which zip cannot store.
var archiveTime = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

func copyFile(w io.Writer, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer discard(f)
	_, err = io.Copy(w, f)
	return err
}

// writeFolder writes a folder blob: a tar whose first header tells it from a
// file that happens to be a tar.
func writeFolder(w io.Writer, dir string) error {
	tw := tar.NewWriter(w)
	mark := &tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"REKINDLE.folder": "1"}}
	if err := tw.WriteHeader(mark); err != nil {
		return err
	}
	return writeTree(tw, dir, archiveTime)
}

// writeTree ends tw with what dir holds, in name order. Links stay links.
// Every entry gets the time stamp, or keeps its own if that is zero.
func writeTree(tw *tar.Writer, dir string, stamp time.Time) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return err
		}
		name, err := filepath.Rel(dir, path)
		if err != nil {
			return err
		}
		return writeEntry(tw, filepath.ToSlash(name), path, entry, stamp)
	})
	if err != nil {
		return err
	}
	return tw.Close()
}

func writeEntry(tw *tar.Writer, name, path string, entry fs.DirEntry, stamp time.Time) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: cmp.Or(stamp, info.ModTime().Truncate(time.Second))}
	switch info.Mode().Type() {
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
	case fs.ModeDir:
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
	case fs.ModeSymlink:
		header.Typeflag, header.Mode = tar.TypeSymlink, 0o777
		if header.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
	default:
		return fmt.Errorf("%s is a socket, pipe or device; only files, folders and links can be uploaded", path)
	}
	if err := tw.WriteHeader(header); err != nil || header.Typeflag != tar.TypeReg {
		return err
	}
	if err = copyFile(tw, path); errors.Is(err, tar.ErrWriteTooLong) {
		return fmt.Errorf("%s grew while it was read", path)
	}
	return err
}
