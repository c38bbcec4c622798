package agent

import (
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// prepare serves a Prepare call. It runs nothing of the image's.
func (a *agent) prepare(p proto.Preparation, _ *proto.Stream) error {
	if err := a.platform.SetTime(p.Time); err != nil {
		return err
	}
	defer runtime.GC() // or a collection might fall into each clone's start
	a.mounted = true
	if err := a.platform.Mount(p.Setup); err != nil || p.Restore {
		return err
	}
	if err := a.makeRoot(p.Setup, nil); err != nil {
		return err
	}
	preload()
	return a.files.Settle()
}

// common is what nearly every command reads: the folders of programs, the shell and the C library.
var common = []string{
	"/*bin", "/usr/*bin", "/usr/local/*bin", "/bin/sh",
	"/etc/ld.so.cache", "/lib*/ld-*", "/lib*/libc.so.*", "/lib/*-linux-*/libc.so.*",
}

// These bound what an image can make its template hold: bytes in all, and entries of each folder.
const maxPreloaded, maxPreloadedEntries = 16 << 20, 1024

// preload fills the page cache, which all clones share. What fails is left for them to read.
func preload() {
	left := int64(maxPreloaded)
	for _, pattern := range common {
		names, _ := filepath.Glob(pattern)
		for _, name := range names {
			switch info, err := os.Stat(name); {
			case err != nil:
			case info.IsDir():
				preloadFolder(name)
			case info.Mode().IsRegular() && info.Size() <= left:
				left -= info.Size()
				if f, err := os.Open(name); err == nil {
					_, _ = io.CopyN(io.Discard, f, info.Size())
					_ = f.Close()
				}
			}
		}
	}
}

func preloadFolder(name string) {
	if folder, err := os.Open(name); err == nil {
		_, _ = folder.Readdir(maxPreloadedEntries) // which looks each of them up
		_ = folder.Close()
	}
}
