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
	"strings"

	"github.com/rekindle-vm/rekindle/guest/internal/layout"
)

// Writer makes files that belong to one user.
type Writer struct {
	UID, GID int
	// Skip, if not nil, names the entries of a folder to leave alone.
	Skip func(path string) bool
	// Fetching puts a file inside a folder that is at its path, as cp does. It also replaces
	// a link that stands where a folder goes, which an earlier fetch may have left.
	Fetching bool
}

// Blob unpacks content if it is an archived folder or another task's files, and else writes it as a file.
func (w Writer) Blob(path string, content io.Reader) error {
	in := bufio.NewReader(content)
	// A read error shows again when the content is copied.
	head, _ := in.Peek(in.Size())
	first, err := tar.NewReader(bytes.NewReader(head)).Next()
	switch {
	case err != nil || first.Typeflag != tar.TypeXGlobalHeader:
	case first.PAXRecords["REKINDLE.folder"] == "1", first.PAXRecords[layout.SavedRecord] == "folder":
		return w.Folder(filepath.Clean(path), in)
	case first.PAXRecords[layout.SavedRecord] == "file":
		return w.savedFile(path, tar.NewReader(in))
	}
	return w.File(path, in)
}

// savedFile writes the one file that follows an archive's mark.
func (w Writer) savedFile(path string, archive *tar.Reader) error {
	header, err := archive.Next()
	if err == nil {
		header, err = archive.Next()
	}
	if err != nil {
		return fmt.Errorf("read file's archive: %w", err)
	}
	if info, err := os.Stat(path); w.Fetching && (err == nil && info.IsDir() || strings.HasSuffix(path, "/")) {
		path = filepath.Join(path, filepath.Base(header.Name))
	}
	return w.entry(filepath.Dir(path), path, header, archive)
}

// File writes one file. Its mode is not transmitted, so it is executable if it
// looks like a script or a program.
func (w Writer) File(path string, content io.Reader) error {
	in := bufio.NewReader(content)
	mode := fs.FileMode(0o644)
	if head, _ := in.Peek(4); bytes.HasPrefix(head, []byte("#!")) || string(head) == "\x7fELF" {
		mode = 0o755
	}
	if err := w.prepare(path); err != nil {
		return err
	}
	return w.place(path, mode, in)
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
		if _, err := os.Readlink(path); err == nil && w.Fetching {
			if err := os.Remove(path); err != nil {
				return err
			}
		}
		if err := w.MkdirAll(path); err != nil {
			return err
		}
		return w.own(path, mode)
	}
	if err := w.prepare(path); err != nil {
		return err
	}
	if header.Typeflag == tar.TypeReg {
		if err := w.place(path, mode, content); err != nil {
			return err
		}
		return os.Chtimes(path, header.ModTime, header.ModTime)
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	switch header.Typeflag {
	case tar.TypeSymlink:
		return errors.Join(os.Symlink(header.Linkname, path), os.Lchown(path, w.UID, w.GID))
	case tar.TypeLink:
		return os.Link(filepath.Join(root, header.Linkname), path)
	}
	return fmt.Errorf("entry %q is not a file, a folder or a link", header.Name)
}

// prepare makes the folders above path, and refuses to replace a folder.
func (w Writer) prepare(path string) error {
	if err := w.MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		return fmt.Errorf("%s is a folder", path)
	}
	return nil
}

func (w Writer) own(path string, mode fs.FileMode) error {
	if err := os.Lchown(path, w.UID, w.GID); err != nil {
		return err
	}
	return os.Chmod(path, mode)
}
