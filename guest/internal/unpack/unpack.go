// Package unpack writes the files and folders that the host sends.
package unpack

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Writer makes files that belong to one user.
type Writer struct {
	UID, GID int
	// Skip, if not nil, names the entries of a folder to leave alone.
	Skip func(path string) bool
}

// Blob writes content as a folder if it is an archived one, and else as a file.
func (w Writer) Blob(path string, content io.Reader) error {
	in := bufio.NewReader(content)
	// A read error shows again when the content is copied.
	head, _ := in.Peek(in.Size())
	first, err := tar.NewReader(bytes.NewReader(head)).Next()
	if err == nil && first.Typeflag == tar.TypeXGlobalHeader && first.PAXRecords["REKINDLE.folder"] == "1" {
		return w.Folder(path, in)
	}
	return w.File(path, in)
}

// File writes one file. Its mode is not transmitted, so it is executable if it
// looks like a script or a program.
func (w Writer) File(path string, content io.Reader) error {
	in := bufio.NewReader(content)
	mode := fs.FileMode(0o644)
	if head, _ := in.Peek(4); bytes.HasPrefix(head, []byte("#!")) || string(head) == "\x7fELF" {
		mode = 0o755
	}
	if err := w.makeRoom(path); err != nil {
		return err
	}
	if err := create(path, in); err != nil {
		return err
	}
	return w.own(path, mode)
}

// MkdirAll makes a folder and its missing parents. Those it makes are the user's.
func (w Writer) MkdirAll(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil
	}
	if err := w.MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o755); err != nil {
		return err
	}
	return os.Lchown(path, w.UID, w.GID)
}

// Folder unpacks a tar into root.
func (w Writer) Folder(root string, content io.Reader) error {
	archive := tar.NewReader(content)
	if err := w.MkdirAll(root); err != nil {
		return err
	}
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read folder's archive: %w", err)
		}
		if header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		if !filepath.IsLocal(header.Name) || (header.Typeflag == tar.TypeLink && !filepath.IsLocal(header.Linkname)) {
			return fmt.Errorf("entry %q leads outside the folder", header.Name)
		}
		path := filepath.Join(root, header.Name)
		if path == root || (w.Skip != nil && w.Skip(path)) {
			continue
		}
		if err := w.entry(root, path, header, archive); err != nil {
			return err
		}
	}
}

func (w Writer) entry(root, path string, header *tar.Header, content io.Reader) error {
	mode := header.FileInfo().Mode().Perm()
	if header.Typeflag == tar.TypeDir {
		if err := w.MkdirAll(path); err != nil {
			return err
		}
		return w.own(path, mode)
	}
	if err := w.makeRoom(path); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeReg:
		if err := create(path, content); err != nil {
			return err
		}
		return errors.Join(w.own(path, mode), os.Chtimes(path, header.ModTime, header.ModTime))
	case tar.TypeSymlink:
		return errors.Join(os.Symlink(header.Linkname, path), os.Lchown(path, w.UID, w.GID))
	case tar.TypeLink:
		return os.Link(filepath.Join(root, header.Linkname), path)
	}
	return fmt.Errorf("entry %q is not a file, a folder or a link", header.Name)
}

// makeRoom removes what the image has at path, so that a link there is
// replaced rather than followed.
func (w Writer) makeRoom(path string) error {
	if err := w.MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	info, err := os.Lstat(path)
	if err != nil {
		return nil // Either it is absent, or creating it will say what is wrong.
	}
	if info.IsDir() {
		return fmt.Errorf("%s is a folder", path)
	}
	return os.Remove(path)
}

func (w Writer) own(path string, mode fs.FileMode) error {
	if err := os.Lchown(path, w.UID, w.GID); err != nil {
		return err
	}
	return os.Chmod(path, mode)
}

func create(path string, content io.Reader) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}
