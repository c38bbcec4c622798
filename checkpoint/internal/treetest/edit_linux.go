package treetest

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/checkpoint/internal/storetest"
)

// names are few, so that edits collide, and sort differently with and without a slash after them.
var names = []string{"a", "a b", "a.b", "a0", "line\nbreak", "\xff\xfe", ".wh.a"}

// refusals are what a random edit may run into.
var refusals = []syscall.Errno{
	unix.EEXIST, unix.ENOTEMPTY, unix.EISDIR, unix.ENOTDIR, unix.EINVAL, unix.ENOENT, unix.EPERM, unix.ENODATA, unix.ENOTSUP,
}

// Edit makes n random changes below root. Those that need privileges are skipped without them.
func Edit(t testing.TB, r *rand.Rand, root string, n int) {
	t.Helper()
	for range n {
		e := editor{Rand: r}
		must(t, filepath.WalkDir(root, func(p string, d fs.DirEntry, err error) error {
			if err == nil {
				e.note(p, d.Type(), p == root)
			}
			return err
		}))
		err := e.edit()
		if errno, ok := errors.AsType[syscall.Errno](err); !ok || !slices.Contains(refusals, errno) {
			must(t, err)
		}
	}
}

type editor struct {
	*rand.Rand
	all, dirs, files []string
}

func (e *editor) note(p string, kind fs.FileMode, isRoot bool) {
	if !isRoot {
		e.all = append(e.all, p)
	}
	switch kind {
	case fs.ModeDir:
		e.dirs = append(e.dirs, p)
	case 0:
		e.files = append(e.files, p)
	}
}

func (e *editor) pick(from []string) string {
	if len(from) == 0 {
		return ""
	}
	return from[e.IntN(len(from))]
}

// vacate returns a path with nothing at it any more.
func (e *editor) vacate() string {
	p := filepath.Join(e.pick(e.dirs), e.pick(names))
	if os.RemoveAll(p) != nil {
		return ""
	}
	return p
}

// data draws on few seeds, so that the same blocks turn up again.
func (e *editor) data() []byte {
	sizes := []int{0, 1, 100, 5000, 40 << 10, 300 << 10}
	return storetest.Noise(e.Uint64N(6), sizes[e.IntN(len(sizes))])
}

func (e *editor) edit() error {
	write := func() error { return os.WriteFile(e.vacate(), e.data(), 0o644) }
	mkdir := func() error { return os.Mkdir(e.vacate(), 0o755) }
	edits := []func() error{
		write, write, write, mkdir, mkdir, e.overwrite, e.overwrite, e.special, e.attribute, e.attribute,
		func() error { return os.Truncate(e.pick(e.files), e.Int64N(600<<10)) },
		func() error { return os.RemoveAll(e.pick(e.all)) },
		func() error { return unix.Rename(e.pick(e.all), filepath.Join(e.pick(e.dirs), e.pick(names))) },
		func() error {
			return unix.Renameat2(unix.AT_FDCWD, e.pick(e.all), unix.AT_FDCWD, e.pick(e.all), unix.RENAME_EXCHANGE)
		},
		func() error { return os.Link(e.pick(e.all), e.vacate()) },
		func() error { return os.Link(e.pick(e.files), e.vacate()) },
	}
	return edits[e.IntN(len(edits))]()
}

// overwrite changes a file in place, and hides that by putting its time back.
func (e *editor) overwrite() error {
	f, err := os.OpenFile(e.pick(e.files), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	info, err := f.Stat()
	if err == nil {
		_, err = f.WriteAt(e.data(), e.Int64N(info.Size()+1)*e.Int64N(3)%(1<<20))
		err = errors.Join(err, os.Chtimes(f.Name(), info.ModTime(), info.ModTime()))
	}
	return errors.Join(err, f.Close())
}

func (e *editor) special() error {
	switch p := e.vacate(); e.IntN(4) {
	case 0:
		return os.Symlink("../"+e.pick(names), p)
	case 1:
		return unix.Mknod(p, unix.S_IFCHR, 0) // a whiteout
	default:
		kinds := []uint32{unix.S_IFIFO, unix.S_IFSOCK, unix.S_IFCHR, unix.S_IFBLK}
		return unix.Mknod(p, kinds[e.IntN(len(kinds))]|0o600, int(unix.Mkdev(240, e.Uint32N(1000)))) // 240 is for local use
	}
}

func (e *editor) attribute() error {
	switch e.IntN(6) {
	case 0:
		return unix.Chmod(e.pick(slices.Concat(e.files, e.dirs[1:])), e.Uint32N(0o10000)|0o700)
	case 1:
		return os.Lchown(e.pick(e.all), e.IntN(70000), e.IntN(70000))
	case 2:
		when := unix.Timespec{Sec: e.Int64N(3e9) - 1e9, Nsec: e.Int64N(1e9)}
		return unix.UtimesNanoAt(unix.AT_FDCWD, e.pick(e.all), []unix.Timespec{when, when}, unix.AT_SYMLINK_NOFOLLOW)
	case 3:
		return unix.Lsetxattr(e.pick(e.all), fmt.Sprint("user.", e.IntN(2)), storetest.Noise(e.Uint64(), e.IntN(20)), 0)
	case 4:
		return unix.Lremovexattr(e.pick(e.all), fmt.Sprint("user.", e.IntN(2)))
	default:
		return unix.Lsetxattr(e.pick(e.dirs[1:]), "trusted.overlay.opaque", []byte("y"), 0)
	}
}
