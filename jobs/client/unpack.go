package client

import (
	"archive/tar"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

var errSpecialFile = errors.New("it is not a file, folder or link")

// unpack writes what a tar has under the folder top. A guest chose its names and
// links, so every write goes through root, which none of them can leave. Owners
// and set-id bits are dropped.
func unpack(root *os.Root, archive io.Reader, top string, skipped func(name string)) error {
	for entries := tar.NewReader(archive); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			// A download that failed after its last whole entry says so only here.
			_, err = io.Copy(io.Discard, archive)
			return err
		}
		if err != nil {
			return fmt.Errorf("read the folder: %w", err)
		}
		if err := unpackEntry(root, top, header, entries); errors.Is(err, errSpecialFile) {
			skipped(header.Name)
		} else if err != nil {
			return fmt.Errorf("copy %s: %w", header.Name, err)
		}
	}
}

func unpackEntry(root *os.Root, top string, header *tar.Header, content io.Reader) error {
	local := func(name string) string { return filepath.Clean(strings.TrimPrefix(name, top+"/")) }
	name, mode := local(header.Name), fs.FileMode(header.Mode).Perm()
	if err := root.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return makeFolder(root, name, mode|0o700) // it must stay open to what follows
	case tar.TypeReg:
		return replaceFile(root, name, content, mode, header.ModTime)
	case tar.TypeSymlink:
		return replace(root, name, func(temp string) error { return root.Symlink(header.Linkname, temp) })
	case tar.TypeLink:
		return replace(root, name, func(temp string) error { return root.Link(local(header.Linkname), temp) })
	}
	return errSpecialFile
}

// makeFolder replaces a link of that name, which an earlier copy may have left.
func makeFolder(root *os.Root, name string, mode fs.FileMode) error {
	if info, err := root.Lstat(name); err == nil && info.Mode().Type() == fs.ModeSymlink {
		if err := root.Remove(name); err != nil {
			return err
		}
	}
	return root.MkdirAll(name, mode)
}

func replaceFile(root *os.Root, name string, content io.Reader, mode fs.FileMode, modified time.Time) error {
	return replace(root, name, func(temp string) error {
		f, err := root.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return err
		}
		_, err = io.Copy(f, content)
		return cmp.Or(err, f.Close(), root.Chtimes(temp, time.Time{}, modified))
	})
}

// replace creates a file beside name and renames it, so that a cut-off download
// leaves nothing, and a link at name is replaced and not followed.
func replace(root *os.Root, name string, create func(temp string) error) error {
	temp := filepath.Join(filepath.Dir(name), ".rekindle-"+rand.Text())
	defer func() { _ = root.Remove(temp) }() // gone already, if all went well
	if err := create(temp); err != nil {
		return err
	}
	return root.Rename(temp, name)
}
