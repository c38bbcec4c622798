package checkpoint

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/rekindle-vm/rekindle/checkpoint/pack"
	"github.com/rekindle-vm/rekindle/checkpoint/tree"
)

var typeflagOfKind = map[tree.Kind]byte{
	tree.File: tar.TypeReg, tree.Dir: tar.TypeDir, tree.Symlink: tar.TypeSymlink,
	tree.FIFO: tar.TypeFifo, tree.CharDevice: tar.TypeChar, tree.BlockDevice: tar.TypeBlock,
}

// WriteTar writes the file or folder at name as a tar archive. Its entries
// start with the last element of name, as with docker cp; those of the root
// have no such prefix. Holes become zeros, and deletions are left out.
func (v *View) WriteTar(ctx context.Context, w io.Writer, name string) error {
	top, err := v.resolve("archive", name)
	if err != nil {
		return err
	}
	members, bodies := v.members(top, path.Base(path.Clean("/"+name)))
	return v.writeMembers(ctx, w, members, bodies)
}

func (v *View) writeMembers(ctx context.Context, w io.Writer, members []member, bodies []*file) error {
	contents := v.blocks.NewReader(ctx, blocksOf(bodies))
	defer contents.Stop()
	tw := tar.NewWriter(w)
	for _, m := range members {
		err := tw.WriteHeader(m.header())
		if err == nil && m.link == "" {
			err = writeBody(ctx, tw, m.inode, contents)
		}
		if err != nil {
			return fmt.Errorf("archive %.200q: %w", m.name, err)
		}
	}
	return tw.Close()
}

// member is one entry of an archive.
type member struct {
	name  string
	link  string // the earlier member that it is a hard link to
	inode *file
}

// members lists top and all below it, with top renamed to base, and the files
// whose contents go with them. The first name of an inode in the archive gets
// its contents, even if the checkpoint has those under a path outside it.
func (v *View) members(top *file, base string) (members []member, bodies []*file) {
	return v.membersAmong(v.below(top), top, base)
}

// membersAmong is members for only some of the files below top.
func (v *View) membersAmong(files []*file, top *file, base string) (members []member, bodies []*file) {
	first := map[*file]string{}
	for _, f := range append([]*file{top}, files...) {
		m := member{name: strings.TrimLeft(base+f.Path[len(top.Path):], "/"), inode: v.inode(f)}
		if m.name == "" || f.Kind == tree.Whiteout {
			continue
		}
		if m.link = first[m.inode]; m.link == "" {
			first[m.inode] = m.name
			bodies = append(bodies, m.inode)
		}
		members = append(members, m)
	}
	return members, bodies
}

func (m member) header() *tar.Header {
	e := m.inode.Entry
	h := &tar.Header{
		Format: tar.FormatPAX, Typeflag: typeflagOfKind[e.Kind], Name: m.name,
		Mode: int64(e.Mode), Uid: int(e.UID), Gid: int(e.GID), ModTime: e.ModTime,
		PAXRecords: map[string]string{},
	}
	switch {
	case m.link != "":
		h.Typeflag, h.Linkname = tar.TypeLink, m.link
	case e.Kind == tree.Dir:
		h.Name += "/"
	case e.Kind == tree.Symlink:
		h.Linkname = e.Target
	default:
		h.Size, h.Devmajor, h.Devminor = e.Size, int64(e.Major), int64(e.Minor)
	}
	for _, x := range e.Xattrs {
		if !strings.Contains(x.Name, "=") { // a PAX key cannot hold one
			h.PAXRecords["SCHILY.xattr."+x.Name] = x.Value
		}
	}
	return h
}

func writeBody(ctx context.Context, w io.Writer, f *file, contents *pack.Reader) error {
	var written int64
	for _, x := range f.extents {
		if err := writeZeros(ctx, w, x.offset-written); err != nil {
			return err
		}
		data, err := contents.Next()
		if err != nil {
			return err
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
		written = x.end()
	}
	return writeZeros(ctx, w, f.Size-written)
}

var zeros [64 << 10]byte

func writeZeros(ctx context.Context, w io.Writer, n int64) error {
	for ; n > 0 && ctx.Err() == nil; n -= int64(len(zeros)) {
		if _, err := w.Write(zeros[:min(n, int64(len(zeros)))]); err != nil {
			return err
		}
	}
	return ctx.Err()
}
