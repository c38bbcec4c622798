package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// copyOut places a copy as cp -r does.
func (f files) copyOut(ctx context.Context, source, dest string) error {
	contents := namesContents(source)
	source, err := f.absolute(ctx, source)
	if err != nil {
		return err
	}
	file, err := f.openFile(ctx, source)
	if err == nil {
		defer discard(file)
		return saveFile(file, path.Base(source), dest)
	}
	if !errors.Is(err, ErrFolder) {
		return err
	}
	archive, err := f.openFolder(ctx, source)
	if err != nil {
		return err
	}
	defer discard(archive)
	inner := "."
	if isFolder(dest) && !contents {
		inner = path.Base(source)
	}
	root, err := openFolder(dest, inner)
	if err != nil {
		return err
	}
	defer discard(root)
	return unpack(root, archive, strings.Trim(path.Base(source), "/"), f.client.onSkippedFile)
}

// namesContents reports whether a folder's path asks for what it holds, and not for the folder itself.
func namesContents(folder string) bool {
	last := path.Base(folder)
	return last == "." || last == ".." || last == "/"
}

func isFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

func saveFile(file *File, name, dest string) error {
	if !isFolder(dest) {
		if info, err := os.Lstat(dest); err == nil && !info.Mode().IsRegular() {
			return writeThrough(dest, file)
		}
		if dir, base := filepath.Split(dest); base != "" {
			dest, name = cmp.Or(dir, "."), base
		}
	}
	root, err := os.OpenRoot(dest)
	if err != nil {
		return err
	}
	defer discard(root)
	return replaceFile(root, name, file, file.Mode, file.ModTime)
}

// writeThrough writes to a device, pipe or link that the user named, such as /dev/stdout.
func writeThrough(dest string, content io.Reader) error {
	f, err := os.OpenFile(dest, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return cmp.Or(err, f.Close())
}

// openFolder opens the folder inner of dest, and creates both.
func openFolder(dest, inner string) (*os.Root, error) {
	if err := os.Mkdir(dest, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	outer, err := os.OpenRoot(dest)
	if err != nil {
		return nil, err
	}
	defer discard(outer)
	if err := makeFolder(outer, inner, 0o777); err != nil {
		return nil, err
	}
	return outer.OpenRoot(inner)
}
