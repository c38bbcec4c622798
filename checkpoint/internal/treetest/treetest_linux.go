// Package treetest edits folders at random and compares them, without the help
// of package tree.
package treetest

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// Listing says, for each path below a folder, all that a checkpoint must keep.
type Listing map[string]string

// List reads all that is below root. Paths start with a slash.
func List(t testing.TB, root string) Listing {
	t.Helper()
	listing, names := Listing{}, map[uint64]string{}
	must(t, filepath.Walk(root, func(p string, info fs.FileInfo, err error) error {
		if err != nil || p == root || info.Mode().Type() == fs.ModeSocket {
			return err
		}
		name, st := p[len(root):], info.Sys().(*syscall.Stat_t)
		if info.Mode()&fs.ModeCharDevice != 0 && st.Rdev == 0 {
			listing[name] = "whiteout"
			return nil
		}
		if names[st.Ino] == "" {
			names[st.Ino] = name
		}
		listing[name] = fmt.Sprintf("%v %d:%d %d.%09d dev=%x inode=%q %s %q",
			info.Mode(), st.Uid, st.Gid, st.Mtim.Sec, st.Mtim.Nsec, st.Rdev, names[st.Ino], contents(t, p, info), xattrs(t, p))
		return nil
	}))
	return listing
}

// Expect fails the test unless root holds exactly what l lists.
func (l Listing) Expect(t testing.TB, root string) {
	t.Helper()
	got := List(t, root)
	either := maps.Clone(l)
	maps.Copy(either, got)
	for _, name := range slices.Sorted(maps.Keys(either)) {
		if got[name] != l[name] {
			t.Fatalf("%q differs:\n got %s\nwant %s", name, got[name], l[name])
		}
	}
}

func contents(t testing.TB, p string, info fs.FileInfo) string {
	switch info.Mode().Type() {
	case fs.ModeSymlink:
		target, err := os.Readlink(p)
		must(t, err)
		return fmt.Sprintf("-> %q", target)
	case 0:
		f, err := os.Open(p)
		must(t, err)
		sum := sha256.New()
		_, err = io.CopyBuffer(sum, struct{ io.Reader }{f}, make([]byte, min(info.Size()+1, 1<<20)))
		must(t, err)
		must(t, f.Close())
		return fmt.Sprintf("%d bytes %x", info.Size(), sum.Sum(nil)[:8])
	}
	return ""
}

func xattrs(t testing.TB, p string) []string {
	var buf [4096]byte
	n, err := unix.Llistxattr(p, buf[:])
	must(t, err)
	var all []string
	for name := range strings.FieldsFuncSeq(string(buf[:n]), func(r rune) bool { return r == 0 }) {
		n, err := unix.Lgetxattr(p, name, buf[:])
		must(t, err)
		all = append(all, name+"="+string(buf[:n]))
	}
	slices.Sort(all)
	return all
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
