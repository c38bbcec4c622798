package checkpoint_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/internal/storetest"
	"github.com/rekindle-vm/rekindle/checkpoint/tree"
)

func sampleView(t *testing.T) *checkpoint.View {
	store := newSpy()
	return open(t, store, commit(t, newWriter(t, store, "a", ""),
		regular("/a", []byte("shared")),
		regular("/big", storetest.Noise(1, 1<<20+7)),
		link(tree.Symlink, "/loop", "loop"),
		dir("/w"),
		item{Entry: tree.Entry{Path: "/w/deleted", Kind: tree.Whiteout}},
		link(tree.HardLink, "/w/h1", "/a"),
		link(tree.HardLink, "/w/h2", "/a"),
		item{
			Entry:  tree.Entry{Path: "/w/sparse", Kind: tree.File, Mode: 0o4700, Size: 7},
			blocks: []tree.Block{{Offset: 1, Data: []byte("x")}, {Offset: 4, Data: []byte("yz")}},
		},
		dir("/w/sub"),
		link(tree.Symlink, "/w/sub/up", "../../../a"),
		link(tree.Symlink, "/w.link", "/w/sub"),
	))
}

func TestViewReads(t *testing.T) {
	s := sampleView(t)
	for _, path := range []string{"/a", "a", "/w//h2", "/w.link/up", "/w.link/../h1"} {
		expectFile(t, s, path, []byte("shared"))
	}
	expectFile(t, s, "/big", storetest.Noise(1, 1<<20+7))
	r, err := s.Open(t.Context(), "/w/sparse")
	must(t, err)
	must(t, iotest.TestReader(r, []byte("\x00x\x00\x00yz\x00")))

	for path, want := range map[string]error{
		"/none": fs.ErrNotExist, "/w/deleted": fs.ErrNotExist, "/loop": fs.ErrNotExist, "/a/..": fs.ErrNotExist, "/w": checkpoint.ErrNotFile,
	} {
		if _, err := s.Open(t.Context(), path); !errors.Is(err, want) {
			t.Errorf("Open(%s) = %v, want %v", path, err, want)
		}
	}
}

func TestViewLists(t *testing.T) {
	s := sampleView(t)
	entries, err := s.ReadDir("/w/")
	must(t, err)
	var got []string
	for _, e := range entries {
		info, err := e.Info()
		must(t, err)
		got = append(got, fmt.Sprint(e.Name(), " ", info.Mode(), " ", info.Size()))
	}
	if want := []string{"h1 -rw-r--r-- 6", "h2 -rw-r--r-- 6", "sparse urwx------ 7", "sub drwxr-xr-x 0"}; !slices.Equal(got, want) {
		t.Errorf("ReadDir = %q, want %q", got, want)
	}
	if info, err := s.Stat("/w.link"); err != nil || !info.IsDir() || info.Name() != "w.link" {
		t.Errorf("Stat = %v, %v", info, err)
	}
	if _, err := s.ReadDir("/a"); !errors.Is(err, checkpoint.ErrNotFolder) {
		t.Errorf("ReadDir of a file = %v", err)
	}
	if entries, err := open(t, newSpy(), "").ReadDir("/"); err != nil || len(entries) > 0 {
		t.Errorf("the empty checkpoint lists %v, %v", entries, err)
	}
}

func TestWriteTar(t *testing.T) {
	s := sampleView(t)
	for path, want := range map[string][]string{
		"/w":      {"5 w/ ", "0 w/h1 shared", "1 w/h2 w/h1", "0 w/sparse \x00x\x00\x00yz\x00", "5 w/sub/ ", "2 w/sub/up ../../../a"},
		"/w/h2":   {"0 h2 shared"},
		"/w.link": {"5 w.link/ ", "2 w.link/up ../../../a"},
	} {
		if got := untar(t, s, path); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
	if got := untar(t, s, "/"); len(got) != 10 || got[0] != "0 a shared" {
		t.Errorf("the root: got %.20q", got)
	}
}

func untar(t *testing.T, s *checkpoint.View, path string) (members []string) {
	var buf bytes.Buffer
	must(t, s.WriteTar(t.Context(), &buf, path))
	for r := tar.NewReader(&buf); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return members
		}
		must(t, err)
		body, err := io.ReadAll(r)
		must(t, err)
		members = append(members, fmt.Sprintf("%c %s %s%s", h.Typeflag, h.Name, h.Linkname, body))
	}
}
