package client

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openRoot(t *testing.T, dir string) *os.Root {
	check(t, os.MkdirAll(dir, 0o755))
	root, err := os.OpenRoot(dir)
	check(t, err)
	t.Cleanup(func() { discard(root) })
	return root
}

func TestUnpackStaysInsideItsDestination(t *testing.T) {
	outside := t.TempDir()
	precious := filepath.Join(outside, "precious")
	check(t, os.WriteFile(precious, []byte("kept"), 0o600))
	file := func(name string) tar.Header { return tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o666} }
	link := func(kind byte, target string) tar.Header {
		return tar.Header{Typeflag: kind, Name: "top/link", Linkname: target}
	}
	for name, headers := range map[string][]tar.Header{
		"dots":              {file("top/../precious")},
		"absolute":          {file(precious)},
		"through a link":    {link(tar.TypeSymlink, outside), file("top/link/new")},
		"through dots link": {link(tar.TypeSymlink, ".."), file("top/link/precious")},
		"over a link":       {link(tar.TypeSymlink, precious), file("top/link")},
		"over a hard link":  {link(tar.TypeLink, "top/../precious"), file("top/link")},
	} {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		for _, header := range headers {
			check(t, w.WriteHeader(&header))
		}
		check(t, w.Close())

		dest := filepath.Join(outside, "dest")
		if err := unpack(openRoot(t, dest), &archive, "top", func(string) {}); (err == nil) != (name == "over a link") {
			t.Errorf("%s: error %v", name, err)
		}
		check(t, os.RemoveAll(dest))
		left, err := os.ReadDir(outside)
		check(t, err)
		if data, err := os.ReadFile(precious); string(data) != "kept" || len(left) != 1 {
			t.Fatalf("%s: left %v outside, and %q, %v", name, left, data, err)
		}
	}
}

func TestCutOffDownloadKeepsTheOldFile(t *testing.T) {
	root := openRoot(t, t.TempDir())
	check(t, root.WriteFile("report", []byte("old"), 0o600))
	cut := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
	if err := replaceFile(root, "report", cut, 0o644, time.Time{}); err == nil {
		t.Error("no error")
	}
	left, err := os.ReadDir(root.Name())
	check(t, err)
	if data, err := root.ReadFile("report"); string(data) != "old" || len(left) != 1 {
		t.Errorf("left %v, and %q, %v", left, data, err)
	}
}
