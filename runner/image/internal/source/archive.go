package source

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
)

const (
	maxMembers    = 20_000
	maxMemberName = 512
	maxLinkHops   = 8
)

// An archive is a bundle in a tar file, read in place.
type archive struct {
	file    *os.File
	members map[string]member
}

type member struct {
	offset, size int64
	link         string // `docker save` writes a repeated layer as a link
}

// openArchive selects an image from the tar in f, and takes f over.
func (h *Host) openArchive(ctx context.Context, f *os.File, want selection) (*Image, error) {
	plain, err := h.uncompressed(ctx, f)
	if plain != f {
		discard(f)
	}
	if err != nil {
		return nil, fault.Decoding(fmt.Errorf("decompress archive: %w", err))
	}
	a := archive{plain, map[string]member{}}
	if err := a.index(ctx); err != nil {
		discard(plain)
		return nil, fault.Decoding(fmt.Errorf("it is not a whole tar archive, as `docker save` writes: %w", err))
	}
	img, err := want.from(ctx, a)
	if err != nil {
		discard(plain)
		return nil, err
	}
	img.host, img.cleanup = h, func() { discard(plain) }
	return img, nil
}

// uncompressed returns f itself, or a scratch file with what it unpacks to.
func (h *Host) uncompressed(ctx context.Context, f *os.File) (*os.File, error) {
	r, compressed, err := decompress(f)
	if err != nil {
		return nil, err
	}
	defer discard(r)
	if compressed {
		return h.copyToScratch(ctx, r)
	}
	if _, err := f.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	return f, nil
}

func (a archive) index(ctx context.Context) error {
	r := tar.NewReader(a.file)
	for range maxMembers {
		hdr, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		if len(hdr.Name) > maxMemberName || len(hdr.Linkname) > maxMemberName {
			continue
		}
		switch name := memberName(hdr.Name); hdr.Typeflag {
		case tar.TypeReg:
			offset, err := a.file.Seek(0, io.SeekCurrent)
			if err != nil {
				return err
			}
			a.members[name] = member{offset: offset, size: hdr.Size}
		case tar.TypeSymlink:
			a.members[name] = member{link: memberName(path.Join(path.Dir(name), hdr.Linkname))}
		case tar.TypeLink:
			a.members[name] = member{link: memberName(hdr.Linkname)}
		}
	}
	return fmt.Errorf("it has %d members or more", maxMembers)
}

func memberName(name string) string { return strings.Clone(path.Clean("/" + name)) }

func (a archive) open(name string) (io.ReadCloser, int64, error) {
	m, ok := a.members[memberName(name)]
	for hops := 0; ok && m.link != "" && hops < maxLinkHops; hops++ {
		m, ok = a.members[m.link]
	}
	if !ok || m.link != "" {
		return nil, 0, fault.Permanentf("open %.200q in the archive: %w", name, fs.ErrNotExist)
	}
	return io.NopCloser(io.NewSectionReader(a.file, m.offset, m.size)), m.size, nil
}
