package rootfs

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

type layer = []imagetest.Entry

var (
	file     = imagetest.File
	dir      = imagetest.Dir
	symlink  = imagetest.Symlink
	hardLink = imagetest.HardLink
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tempFile(t *testing.T) *os.File {
	t.Helper()
	f, err := os.Create(filepath.Join(t.TempDir(), "file"))
	check(t, err)
	t.Cleanup(func() { check(t, f.Close()) })
	return f
}

// flatten returns the path of a disk that e2fsck has passed.
func flatten(t *testing.T, layers ...layer) string {
	t.Helper()
	tree := New(tempFile(t), 1<<30)
	for _, l := range layers {
		check(t, tree.Apply(bytes.NewReader(imagetest.Tar(t, l...))))
	}
	disk := tempFile(t)
	check(t, tree.WriteExt4(t.Context(), disk))
	run(t, "", "/sbin/e2fsck", "-f", "-n", disk.Name())
	return disk.Name()
}

func run(t *testing.T, stdin, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", program, err, out, &stderr)
	}
	return string(out)
}

func debugfs(t *testing.T, disk string, commands ...string) string {
	t.Helper()
	return run(t, strings.Join(commands, "\n"), "/sbin/debugfs", "-f", "-", disk)
}

// A listing describes each path: "dir", "-> TARGET", a file's content, or
// "= PATH" for a later name of a hard link. An unusual mode comes first.
type listing map[string]string

// listDisk reads a disk with e2fsprogs, which shares no code with what wrote it.
func listDisk(t *testing.T, disk string) listing {
	t.Helper()
	dump := t.TempDir()
	debugfs(t, disk, "rdump / "+dump)
	check(t, os.Remove(filepath.Join(dump, "lost+found")))
	var commands []string
	walk(t, dump, func(path string, info fs.FileInfo) {
		if info.IsDir() {
			commands = append(commands, "ls -p /"+path)
		}
	})
	// The dump copies hard links, so inode numbers must come from the disk.
	inodes := map[string]uint64{}
	var folder string
	for line := range strings.Lines(debugfs(t, disk, append(commands, "ls -p /")...)) {
		if rest, ok := strings.CutPrefix(line, "debugfs: ls -p /"); ok {
			folder = strings.TrimSpace(rest)
		} else if fields := strings.Split(line, "/"); len(fields) > 5 && fields[5] != "" { // /inode/mode/uid/gid/name/size/
			inode, err := strconv.ParseUint(fields[1], 10, 64)
			check(t, err)
			inodes[filepath.Join(folder, fields[5])] = inode
		}
	}
	return list(t, dump, func(path string, _ fs.FileInfo) uint64 { return inodes[path] })
}

func listFolder(t *testing.T, root string) listing {
	t.Helper()
	return list(t, root, func(_ string, info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino })
}

func list(t *testing.T, root string, inode func(string, fs.FileInfo) uint64) listing {
	t.Helper()
	got, first := listing{}, map[uint64]string{}
	walk(t, root, func(path string, info fs.FileInfo) {
		if earlier, ok := first[inode(path, info)]; ok {
			got[path] = "= " + earlier
			return
		}
		first[inode(path, info)] = path
		got[path] = describe(t, filepath.Join(root, path), info)
	})
	return got
}

func describe(t *testing.T, path string, info fs.FileInfo) string {
	t.Helper()
	if info.Mode()&fs.ModeSymlink != 0 {
		target, err := os.Readlink(path)
		check(t, err)
		return "-> " + target
	}
	text, usual := "dir", fs.FileMode(0o755)
	if !info.IsDir() {
		content, err := os.ReadFile(path)
		check(t, err)
		text, usual = string(content), 0o644
	}
	if mode := info.Mode().Perm(); mode != usual {
		return fmt.Sprintf("%o %s", mode, text)
	}
	return text
}

func walk(t *testing.T, root string, visit func(path string, info fs.FileInfo)) {
	t.Helper()
	check(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != root {
			visit(strings.TrimPrefix(path, root+"/"), info)
		}
		return err
	}))
}
