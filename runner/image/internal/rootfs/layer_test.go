package rootfs

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

func withMode(mode int64, e imagetest.Entry) imagetest.Entry {
	e.Mode = mode
	return e
}

var longName = strings.Repeat("n", maxName)

var stacks = map[string]struct {
	layers []layer
	want   listing
}{
	"no layers": {nil, listing{}},
	"whiteouts": {
		[]layer{{file("a", "1"), file("d/b", "2"), file("c", "3")}, {file(".wh.a", ""), file(".wh.d", ""), file("none/.wh.x", "")}},
		listing{"c": "3"},
	},
	"a whiteout spares its own layer": {
		[]layer{{file("d/old", "1")}, {file("d/new", "2"), file(".wh.d", "")}},
		listing{"d": "dir", "d/new": "2"},
	},
	"an opaque marker after its siblings": {
		[]layer{{file("d/a", "1"), file("d/s/old", "2"), file("e", "3")}, {file("d/s/new", "4"), file("d/.wh..wh..opq", "")}},
		listing{"d": "dir", "d/s": "dir", "d/s/new": "4", "e": "3"},
	},
	"a whiteout cannot name its folder or the parent": {
		[]layer{{file("d/a", "1")}, {file("d/.wh.", ""), file("d/.wh..", ""), file("d/.wh...", ""), file(".wh..wh.plnk/7", "x")}},
		listing{"d": "dir", "d/a": "1"},
	},
	"a hard link's first name is replaced": {
		[]layer{{file("a", "old"), hardLink("b", "a"), hardLink("c", "a")}, {file("a", "new")}},
		listing{"a": "new", "b": "old", "c": "= b"},
	},
	"a hard link's first name is deleted": {
		[]layer{{file("d/a", "old"), hardLink("b", "d/a")}, {file(".wh.d", "")}},
		listing{"b": "old"},
	},
	"a hard link to a lower layer, and to itself": {
		[]layer{{file("z", "1")}, {hardLink("a", "/z"), hardLink("z", "z")}},
		listing{"a": "1", "z": "= a"},
	},
	"files and folders replace each other": {
		[]layer{{file("d/a", "1"), file("f", "2"), file("g", "3")}, {file("d", "4"), dir("f"), file("g/x", "5")}},
		listing{"d": "4", "f": "dir", "g": "dir", "g/x": "5"},
	},
	"a replaced folder's files stay gone": {
		[]layer{{file("d/a", "1")}, {file("d", "2")}, {dir("d")}},
		listing{"d": "dir"},
	},
	"a repeated folder keeps its files, an implied one its mode": {
		[]layer{{file("d/a", "1")}, {withMode(0o700, dir("d"))}, {file("d/b", "2")}},
		listing{"d": "700 dir", "d/a": "1", "d/b": "2"},
	},
	"merged /usr": {
		[]layer{
			{file("usr/bin/old", "1"), symlink("bin", "usr/bin"), symlink("usr/lib64", "/usr/lib")},
			{file("bin/sh", "2"), file("bin/.wh.old", ""), hardLink("usr/lib64/sh", "bin/sh")},
		},
		listing{"bin": "-> usr/bin", "usr": "dir", "usr/bin": "dir", "usr/bin/sh": "2", "usr/lib": "dir", "usr/lib/sh": "= usr/bin/sh", "usr/lib64": "-> /usr/lib"},
	},
	"an entry replaces a link, not its target": {
		[]layer{{file("d/a", "1"), symlink("l", "d"), symlink("m", "d/a")}, {dir("l"), file("m", "2")}},
		listing{"d": "dir", "d/a": "1", "l": "dir", "m": "2"},
	},
	"dots stop at the root": {
		[]layer{{dir("./"), file("../../a", "1"), file("/x/../b", "2"), symlink("up", "../../.."), file("up/c", "3")}},
		listing{"a": "1", "b": "2", "c": "3", "up": "-> ../../.."},
	},
	"long and odd names": {
		[]layer{{file(longName+"/"+longName, "1"), symlink("l", longName+"/"+longName), file("caf\xe9 \\ü", "2"), file("lost+found", "")}},
		listing{longName: "dir", longName + "/" + longName: "1", "l": "-> " + longName + "/" + longName, "caf\xe9 \\ü": "2"},
	},
}

func TestFlatten(t *testing.T) {
	for name, stack := range stacks {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(stack.want, listDisk(t, flatten(t, stack.layers...))); diff != "" {
				t.Errorf("disk (-want +got):\n%s", diff)
			}
		})
	}
}

func TestBadLayers(t *testing.T) {
	tarOf := func(entries ...imagetest.Entry) []byte { return imagetest.Tar(t, entries...) }
	for want, data := range map[string][]byte{
		`hard link to "gone"`: tarOf(hardLink("a", "gone")),
		`hard link to "d"`:    tarOf(dir("d"), hardLink("a", "d")),
		"too many levels":     tarOf(symlink("a", "b"), symlink("b", "a"), file("a/x", "")),
		"name is longer":      tarOf(file(longName+"n", "")),
		"path is longer":      tarOf(file(strings.Repeat("d/", maxPath)+"f", "")),
		"link's target":       tarOf(symlink("a", "")),
		"root is not a":       tarOf(file(".", "x")),
		"unknown tar entry":   tarOf(imagetest.Entry{Header: tar.Header{Name: "a", Typeflag: 'Z'}}),
		"unexpected EOF":      tarOf(file("a", "content"))[:515],
		"invalid tar header":  bytes.Repeat([]byte("junk"), 512),
		"access control list": tarOf(withXattrs(file("a", ""), "system.posix_acl_access", "junk")),
	} {
		if err := New(tempFile(t), 1<<20).Apply(bytes.NewReader(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Apply = %v, want an error with %q", err, want)
		}
	}
}

func TestSparseFilesCountInFull(t *testing.T) {
	folder := t.TempDir()
	check(t, os.WriteFile(filepath.Join(folder, "holes"), []byte("x"), 0o644))
	check(t, os.Truncate(filepath.Join(folder, "holes"), 2<<20))
	data := run(t, "", "tar", "--create", "--sparse", "--directory", folder, "holes")

	if err := New(tempFile(t), 1<<20).Apply(strings.NewReader(data)); !errors.Is(err, ErrTooLarge) {
		t.Errorf("Apply = %v, want ErrTooLarge", err)
	}
	tree := New(tempFile(t), 2<<20)
	check(t, tree.Apply(strings.NewReader(data)))
	if tree.stored != 2<<20 {
		t.Errorf("stored %d bytes, want the file's full size", tree.stored)
	}
}

func TestImpliedFoldersCountAgainstMemory(t *testing.T) {
	tree := New(tempFile(t), 1<<20)
	tree.metadata = maxMetadata - 100*entryCost
	err := tree.Apply(bytes.NewReader(imagetest.Tar(t, file(strings.Repeat("d/", 200)+"f", ""))))
	if err == nil || !strings.Contains(err.Error(), "too many files") {
		t.Errorf("Apply = %v, want a refusal", err)
	}
}

// memoryScratch saves the fuzzer a file for each input.
type memoryScratch struct{ bytes.Buffer }

func (s *memoryScratch) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(s.Bytes()).ReadAt(p, offset)
}

func FuzzApply(f *testing.F) {
	for _, stack := range stacks {
		if len(stack.layers) > 1 {
			f.Add(imagetest.Tar(f, stack.layers[0]...), imagetest.Tar(f, stack.layers[1]...))
		}
	}
	f.Fuzz(func(t *testing.T, lower, upper []byte) {
		tree := New(new(memoryScratch), 1<<20)
		if tree.Apply(bytes.NewReader(lower)) != nil || tree.Apply(bytes.NewReader(upper)) != nil {
			return
		}
		if err := tree.writeTar(io.Discard); err != nil {
			t.Errorf("cannot write layers that were accepted: %v", err)
		}
	})
}
