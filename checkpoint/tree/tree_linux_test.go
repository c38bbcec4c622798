package tree_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/checkpoint/internal/storetest"
	"github.com/rekindle-vm/rekindle/checkpoint/internal/treetest"
	"github.com/rekindle-vm/rekindle/checkpoint/tree"
)

func scan(t *testing.T, tr *tree.Tree) *bytes.Buffer {
	t.Helper()
	var buf bytes.Buffer
	must(t, tr.Scan(&buf))
	return &buf
}

// expectScan checks the kind and the path of each entry of the next scan.
func expectScan(t *testing.T, tr *tree.Tree, want ...string) {
	t.Helper()
	records, err := decode(scan(t, tr).Bytes())
	must(t, err)
	var got []string
	for _, r := range records {
		got = append(got, fmt.Sprintf("%c %s", r.Entry.Kind, r.Entry.Path))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the scan holds %q, want %q", got, want)
	}
}

// clone copies root through a stream.
func clone(t *testing.T, root string) (string, *tree.Tree) {
	t.Helper()
	dir := t.TempDir()
	tr := tree.New(dir, tree.Options{})
	must(t, tr.Restore(scan(t, tree.New(root, tree.Options{}))))
	return dir, tr
}

func write(t *testing.T, root string, paths ...string) {
	t.Helper()
	for _, p := range paths {
		must(t, os.MkdirAll(filepath.Dir(root+p), 0o755))
		must(t, os.WriteFile(root+p, []byte(p), 0o644))
	}
}

func needRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("SKIPPED: needs root")
	}
}

func TestScanReportsUntilCommitted(t *testing.T) {
	root := t.TempDir()
	tr := tree.New(root, tree.Options{})
	write(t, root, "/d/a", "/d/b")
	expectScan(t, tr, "d /d", "f /d/a", "f /d/b")
	expectScan(t, tr, "d /d", "f /d/a", "f /d/b")
	tr.AckScan()
	expectScan(t, tr)

	write(t, root, "/brief")
	expectScan(t, tr, "f /brief")
	must(t, os.Remove(root+"/brief"))
	expectScan(t, tr, "x /brief") // the receiver may have taken the scan before
	tr.AckScan()

	must(t, os.RemoveAll(root+"/d"))
	if err := tr.Scan(failingWriter{}); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("Scan into a full disk = %v", err)
	}
	expectScan(t, tr, "x /d")
}

type failingWriter struct{}

func (failingWriter) Write([]byte) (int, error) { return 0, unix.ENOSPC }

func TestIncludeAndExclude(t *testing.T) {
	root := t.TempDir()
	write(t, root, "/var/data/a", "/var/data/cache/b", "/var/database", "/var/log/c", "/other")
	tr := tree.New(root, tree.Options{Include: []string{"/var/data/"}, Exclude: []string{"/var/data/cache"}})
	expectScan(t, tr, "d /var", "d /var/data", "f /var/data/a")

	before := scan(t, tree.New(root, tree.Options{Include: []string{"/var/data"}}))
	write(t, root, "/var/more")
	if after := scan(t, tree.New(root, tree.Options{Include: []string{"/var/data"}})); !bytes.Equal(before.Bytes(), after.Bytes()) {
		t.Error("a file that is not included changed the stream")
	}
}

func TestRewriteWithinOneTick(t *testing.T) {
	root := t.TempDir()
	write(t, root, "/f")
	root, tr := clone(t, root)
	for range 50 {
		write(t, root, "/f")
		expectScan(t, tr, "f /f")
		tr.AckScan()
	}
}

func TestWriteThroughMapping(t *testing.T) {
	root := t.TempDir()
	var fs unix.Statfs_t
	if must(t, unix.Statfs(root, &fs)); fs.Type == unix.TMPFS_MAGIC {
		t.Skip("SKIPPED: tmpfs does not track writes through a mapping; set TMPDIR to a disk")
	}
	write(t, root, "/f")
	f, err := os.OpenFile(root+"/f", os.O_RDWR, 0)
	must(t, err)
	mapped, err := unix.Mmap(int(f.Fd()), 0, 2, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	tr := tree.New(root, tree.Options{})
	for range 3 {
		mapped[0]++
		must(t, f.Sync())
		expectScan(t, tr, "f /f")
		tr.AckScan()
	}
	must(t, errors.Join(unix.Munmap(mapped), f.Close()))
}

func TestHolesCostNothing(t *testing.T) {
	const size, middle = 100 << 30, 50<<30 + 12345
	root := t.TempDir()
	f, err := os.Create(root + "/sparse")
	must(t, err)
	for _, offset := range []int64{middle, middle + 100<<10} {
		_, err = f.WriteAt([]byte("island"), offset)
		must(t, err)
	}
	must(t, errors.Join(f.Truncate(size), f.Close()))
	if n := scan(t, tree.New(root, tree.Options{})).Len(); n > tree.BlockSize {
		t.Errorf("the stream has %d bytes", n)
	}

	copied, _ := clone(t, root)
	f, err = os.Open(copied + "/sparse")
	must(t, err)
	got := make([]byte, 8)
	_, err = f.ReadAt(got, middle-1)
	var st unix.Stat_t
	must(t, errors.Join(err, unix.Fstat(int(f.Fd()), &st), f.Close()))
	if string(got) != "\x00island\x00" || st.Size != size || st.Blocks*512 > 32<<10 {
		t.Errorf("the copy reads %q, and has %d bytes in %d sectors", got, st.Size, st.Blocks)
	}
}

func TestPathsLongerThanTheKernelTakes(t *testing.T) {
	deep := strings.Repeat(strings.Repeat("n", 200)+"/", 30)
	root, err := os.OpenRoot(t.TempDir())
	must(t, err)
	must(t, root.MkdirAll(deep, 0o755))
	must(t, root.WriteFile(deep+"f", storetest.Noise(1, 100), 0o600))
	must(t, root.Link(deep+"f", "z"))
	f, err := root.Open(deep + "f")
	must(t, err)
	must(t, errors.Join(unix.Fsetxattr(int(f.Fd()), "user.deep", []byte("yes"), 0), f.Close()))

	copied, _ := clone(t, root.Name())
	want := scan(t, tree.New(root.Name(), tree.Options{})).Bytes()
	if got := scan(t, tree.New(copied, tree.Options{})).Bytes(); !bytes.Equal(got, want) || !bytes.Contains(got, []byte("user.deep")) {
		t.Error("the copy differs")
	}

	must(t, errors.Join(root.MkdirAll(deep+deep+deep, 0o755), root.Close()))
	if err := tree.New(root.Name(), tree.Options{}).Scan(&bytes.Buffer{}); err == nil || !strings.Contains(err.Error(), "longer than") {
		t.Errorf("Scan of a path over the limit = %v", err)
	}
}

func TestCapabilitiesAndACLs(t *testing.T) {
	needRoot(t)
	const (
		netRaw = "\x01\x00\x00\x02" + "\x00\x20\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
		anyID  = "\xff\xff\xff\xff"
		acl    = "\x02\x00\x00\x00" + "\x01\x00\x07\x00" + anyID + "\x02\x00\x05\x00\xe8\x03\x00\x00" +
			"\x04\x00\x05\x00" + anyID + "\x10\x00\x05\x00" + anyID + "\x20\x00\x00\x00" + anyID
	)
	root := t.TempDir()
	write(t, root, "/bin/ping", "/bin/plain")
	must(t, os.Chown(root+"/bin/ping", 1000, 1000))
	must(t, unix.Chmod(root+"/bin/ping", 0o6755))
	must(t, unix.Setxattr(root+"/bin/ping", "security.capability", []byte(netRaw), 0))
	for _, name := range []string{"system.posix_acl_access", "system.posix_acl_default"} {
		if err := unix.Setxattr(root+"/bin", name, []byte(acl), 0); !errors.Is(err, unix.ENOTSUP) {
			must(t, err)
		}
	}
	copied, _ := clone(t, root)
	treetest.List(t, root).Expect(t, copied)
}

func TestRestoreStaysInsideItsFolder(t *testing.T) {
	outside := t.TempDir()
	write(t, outside, "/secret")
	before := treetest.List(t, outside)
	door := record{Entry: &tree.Entry{Path: "/door", Kind: tree.Symlink, Target: outside, UID: uint32(os.Getuid()), GID: uint32(os.Getgid())}}
	for _, e := range []*tree.Entry{
		{Path: "/door/new", Kind: tree.File},
		{Path: "/link", Kind: tree.HardLink, Target: "/door/secret"},
	} {
		if err := tree.New(t.TempDir(), tree.Options{}).Restore(bytes.NewReader(encode(t, door, record{Entry: e}))); err == nil {
			t.Errorf("%s was restored through a symbolic link", e.Path)
		}
	}
	before.Expect(t, outside)
}
