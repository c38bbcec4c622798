package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/bits"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

func list(out io.Writer) {
	firstName := map[uint64]string{}
	check(filepath.Walk(".", func(name string, info fs.FileInfo, err error) error {
		check(err)
		st := info.Sys().(*syscall.Stat_t)
		if firstName[st.Ino] == "" {
			firstName[st.Ino] = name
		}
		line := fmt.Sprintf("%q %v %d:%d %d.%09d", name, info.Mode(), st.Uid, st.Gid, st.Mtim.Sec, st.Mtim.Nsec)
		if first := firstName[st.Ino]; first != name {
			line += fmt.Sprintf(" is %q", first)
		}
		_, err = fmt.Fprintln(out, line+xattrs(name)+contents(name, info))
		return err
	}))
}

func xattrs(name string) (text string) {
	n, err := unix.Llistxattr(name, buf[:4096])
	check(err)
	for key := range strings.FieldsFuncSeq(string(buf[:n]), func(r rune) bool { return r == 0 }) {
		n, err := unix.Lgetxattr(name, key, buf[:4096])
		check(err)
		text += fmt.Sprintf(" %s=%q", key, buf[:n])
	}
	return text
}

// contents gives a link's target, or a file's size and a sum of each run of data between its holes.
func contents(name string, info fs.FileInfo) string {
	if info.Mode().Type() == fs.ModeSymlink {
		target, err := os.Readlink(name)
		check(err)
		return " -> " + target
	} else if !info.Mode().IsRegular() {
		return ""
	}
	f, err := os.Open(name)
	check(err)
	text := fmt.Sprint(" size=", info.Size())
	for end := int64(0); end < info.Size(); {
		start, err := f.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		}
		check(err)
		end, err = f.Seek(start, unix.SEEK_HOLE)
		check(err)
		text += fmt.Sprintf(" %d-%d:%x", start, end, sum(f, start, end))
	}
	check(f.Close())
	return text
}

// sum is far cheaper to emulate than the library's hashes, and changes with any one word.
func sum(f *os.File, start, end int64) (h uint64) {
	for ; start < end; start += mib {
		n := int(min(mib, end-start))
		_, err := f.ReadAt(buf[:n], start)
		check(err)
		clear(buf[n:min(n+8, mib)])
		for i := 0; i < n; i += 8 {
			h = bits.RotateLeft64(h^binary.LittleEndian.Uint64(buf[i:]), 29) * 0x9e3779b97f4a7c15
		}
	}
	return h
}
