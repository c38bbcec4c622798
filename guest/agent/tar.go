package agent

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// kernelFolders are left out of a tar of the root: they hold no stored files.
var kernelFolders = []string{"/proc", "/sys", "/dev"}

// writeTar archives a file or a folder. As with `docker cp`, its names start
// with the path's last element.
func writeTar(w io.Writer, path string) error {
	root, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	err = filepath.WalkDir(root, func(at string, entry fs.DirEntry, err error) error {
		if at != root && slices.Contains(kernelFolders, at) {
			return fs.SkipDir
		}
		if err == nil {
			err = addToTar(archive, at, filepath.Join(".", filepath.Base(path), strings.TrimPrefix(at, root)), entry)
		}
		if errors.Is(err, fs.ErrNotExist) { // It has just gone.
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

func addToTar(archive *tar.Writer, path, name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	switch entry.Type() {
	case fs.ModeDir:
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
		return archive.WriteHeader(header)
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
		return archive.WriteHeader(header)
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		return addFile(archive, path, header)
	}
	return nil // Sockets, pipes and devices mean nothing elsewhere.
}

func addFile(archive *tar.Writer, path string, header *tar.Header) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }() // It was only read.
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err = io.CopyN(archive, f, header.Size); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank while it was read", path)
	}
	return err
}
