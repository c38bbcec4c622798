package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
)

// A localSource is a folder or an archive on this host.
type localSource struct {
	host *Host
	path string
	want selection
}

// local parses PATH[:TAG]. Both halves may hold colons, so the longest path that exists wins.
func (h *Host) local(text string, preferLayout bool, pin v1.Hash) (Source, error) {
	if text == "" || text[0] == ':' || len(text) > syscall.PathMax {
		return nil, fault.Permanentf("invalid reference: want oci:PATH[:TAG] or docker-archive:PATH[:TAG]")
	}
	var found Source
	for end := len(text); end > 0; end-- {
		if end < len(text) && text[end] != ':' {
			continue
		}
		path, err := filepath.Abs(text[:end])
		if err != nil {
			return nil, err
		}
		if _, _, ok := h.Dirs.locate(path); !ok {
			continue
		}
		found = &localSource{h, path, selection{text[min(end+1, len(text)):], pin, preferLayout}}
		if !strings.Contains(text[:end], ":") { // there is no shorter one
			break
		}
		if f, err := h.Dirs.open(path); err == nil {
			discard(f)
			break
		}
	}
	if found == nil {
		return nil, errOutside
	}
	return found, nil
}

func (s *localSource) Key(context.Context) (string, error) { return imageKey(s.want.pin), nil }

// Alias stands for one version of an archive, or of a layout's index, which
// names all the rest by digest.
func (s *localSource) Alias() string {
	if isSet(s.want.pin) {
		return ""
	}
	f, info, err := openOrdinary(s.host.Dirs, filepath.Join(s.path, "index.json"))
	if err == nil && !s.want.preferLayout {
		discard(f)
		return ""
	} else if err != nil {
		f, info, err = s.open()
	}
	if err != nil {
		return ""
	}
	defer discard(f)
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok || info.IsDir() {
		return ""
	}
	return fmt.Sprintf("file %q tag %q layout %t inode %d size %d changed %d",
		s.path, s.want.tag, s.want.preferLayout, stat.Ino, stat.Size, stat.Ctim.Nano())
}

// Unchanged is true because any change to the file changes its alias.
func (s *localSource) Unchanged(context.Context, string) bool { return true }

func (s *localSource) Open(ctx context.Context) (*Image, error) {
	f, info, err := s.open()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Permanentf("not found: the runner has no file or folder %s", s.path)
	}
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return s.host.openArchive(ctx, f, s.want)
	}
	discard(f)
	img, err := s.want.from(ctx, folder{s.host.Dirs, s.path})
	if err != nil {
		return nil, err
	}
	img.host, img.cleanup = s.host, func() {}
	return img, nil
}

func (s *localSource) open() (*os.File, fs.FileInfo, error) {
	return openOrdinary(s.host.Dirs, s.path)
}

// openOrdinary opens a regular file or a folder.
func openOrdinary(dirs Dirs, path string) (*os.File, fs.FileInfo, error) {
	f, err := dirs.open(path)
	if err != nil {
		return nil, nil, explainOpen(err)
	}
	info, err := f.Stat()
	if err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		err = fault.Permanentf("%s is neither a file nor a folder", path)
	}
	if err != nil {
		discard(f)
		return nil, nil, err
	}
	return f, info, nil
}

// A folder is a bundle in the host's file system.
type folder struct {
	dirs Dirs
	path string
}

func (d folder) open(name string) (io.ReadCloser, int64, error) {
	f, info, err := openOrdinary(d.dirs, filepath.Join(d.path, filepath.Clean("/"+name)))
	if err != nil {
		return nil, 0, err
	}
	if info.IsDir() {
		discard(f)
		return nil, 0, fault.Permanentf("%.200q is a folder, not a file", name)
	}
	return f, info.Size(), nil
}
