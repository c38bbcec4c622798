package rootfs

import (
	"archive/tar"
	"bufio"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"
)

// WriteExt4 writes the tree to an empty file, as an ext4 file system that can
// only be mounted read-only.
func (t *Tree) WriteExt4(ctx context.Context, disk *os.File) error {
	// tar2ext4 makes this folder itself, and nothing else can take its name.
	if !t.root.child("lost+found").isFolder() {
		delete(t.root.children, "lost+found")
	}
	r, w := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		w.CloseWithError(t.writeTar(interruptible{ctx, w}))
	}()
	err := tar2ext4.ConvertTarToExt4(r, disk, tar2ext4.MaximumDiskSize(t.maxDiskSize()))
	r.CloseWithError(err)
	<-written
	if err == nil {
		err = repair(disk)
	}
	if err != nil {
		return fmt.Errorf("write ext4: %w", err)
	}
	return nil
}

// An interruptible writer fails once its context has ended.
type interruptible struct {
	ctx context.Context
	w   io.Writer
}

func (i interruptible) Write(p []byte) (int, error) {
	if err := i.ctx.Err(); err != nil {
		return 0, err
	}
	return i.w.Write(p)
}

// maxDiskSize is a bound that the disk cannot reach. It only decides how many
// group descriptors tar2ext4 leaves room for: one block for every 16 GiB.
func (t *Tree) maxDiskSize() int64 {
	entries := int64(t.metadata / entryCost)
	return t.stored + entries*4*blockSize + 8<<30
}

// writeTar writes each name once, folders before their contents and files
// before their further hard links, which is all that tar2ext4 can take.
func (t *Tree) writeTar(w io.Writer) error {
	buffered := bufio.NewWriterSize(w, len(t.buf))
	out := tarWriter{tree: t, tar: tar.NewWriter(buffered), paths: map[*node]*place{}}
	if err := out.write(&place{name: "."}, t.root); err != nil {
		return err
	}
	if err := out.tar.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

// A place is a path that shares its folder's storage, so that remembering
// every file's takes little memory however deep the tree is.
type place struct {
	parent *place
	name   string
}

func (p *place) String() string { return string(p.appendTo(nil)) }

func (p *place) appendTo(b []byte) []byte {
	if p.parent != nil {
		b = append(p.parent.appendTo(b), '/')
	}
	return append(b, p.name...)
}

type tarWriter struct {
	tree  *Tree
	tar   *tar.Writer
	paths map[*node]*place // where each inode was first written
}

func (w tarWriter) write(at *place, n *node) error {
	if first, ok := w.paths[n]; ok {
		return w.tar.WriteHeader(&tar.Header{Typeflag: tar.TypeLink, Name: at.String(), Linkname: first.String()})
	}
	w.paths[n] = at
	err := w.tar.WriteHeader(&tar.Header{
		Format: tar.FormatPAX, Typeflag: n.kind, Name: at.String(), Linkname: n.target,
		Mode: int64(n.mode), Uid: int(n.uid), Gid: int(n.gid), Size: n.size, ModTime: n.modTime,
		Devmajor: int64(n.major), Devminor: int64(n.minor), PAXRecords: n.xattrs,
	})
	if err != nil {
		return err
	}
	if _, err := io.CopyBuffer(w.tar, io.NewSectionReader(w.tree.scratch, n.offset, n.size), w.tree.buf); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(n.children)) {
		if err := w.write(&place{at, name}, n.child(name)); err != nil {
			return err
		}
	}
	return nil
}
