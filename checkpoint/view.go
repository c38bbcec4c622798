package checkpoint

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"sort"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/pack"
	"github.com/rekindle-vm/rekindle/checkpoint/tree"
)

var (
	// ErrNotFile is the error of opening a folder, a fifo or a device.
	ErrNotFile = errors.New("not a regular file")
	// ErrNotFolder is the error of listing anything but a folder.
	ErrNotFolder = errors.New("not a folder")
)

// View reads the files of a checkpoint by their absolute paths. It holds
// what the task wrote, not the image beneath: any other path, a deleted one
// too, gives fs.ErrNotExist. Symbolic links are followed within the view.
//
// A View is safe for concurrent use. It does not keep its checkpoint alive:
// once a newer one is committed, reading contents may fail with ErrNotFound.
type View struct {
	*manifest
	blocks *pack.Index
}

// Open reads the list of files of ref.
func Open(ctx context.Context, store Store, ref Ref) (*View, error) {
	m, err := loadManifest(ctx, store, ref)
	if err != nil {
		return nil, err
	}
	return &View{manifest: m, blocks: pack.NewIndex(store, m.prefix, m.packs)}, nil
}

// Ref names the checkpoint.
func (v *View) Ref() Ref { return v.ref }

// Stat describes the file at name. The result's Sys is a tree.Entry.
func (v *View) Stat(name string) (fs.FileInfo, error) {
	f, err := v.resolve("stat", name)
	if err != nil {
		return nil, err
	}
	return fileInfo{path.Base(path.Clean("/" + name)), v.inode(f).Entry}, nil
}

// ReadDir lists the folder at name, sorted. Symbolic links are listed as such.
func (v *View) ReadDir(name string) ([]fs.DirEntry, error) {
	dir, err := v.resolve("list", name)
	if err != nil {
		return nil, err
	}
	if dir.Kind != tree.Dir {
		return nil, &fs.PathError{Op: "list", Path: name, Err: ErrNotFolder}
	}
	entries := []fs.DirEntry{}
	for _, f := range v.below(dir) {
		if parent, base := tree.Split(f.Path); parent == dir.Path && f.Kind != tree.Whiteout {
			entries = append(entries, fs.FileInfoToDirEntry(fileInfo{base, v.inode(f).Entry}))
		}
	}
	return entries, nil
}

// Open returns the contents of the regular file at name. ctx bounds the reads.
func (v *View) Open(ctx context.Context, name string) (io.ReadSeeker, error) {
	f, err := v.resolve("open", name)
	if err != nil {
		return nil, err
	}
	if f = v.inode(f); f.Kind != tree.File {
		return nil, &fs.PathError{Op: "open", Path: name, Err: ErrNotFile}
	}
	return io.NewSectionReader(&fileReader{ctx: ctx, blocks: v.blocks.NewCache(), extents: f.extents}, 0, f.Size), nil
}

var rootFolder = &file{Entry: &tree.Entry{Kind: tree.Dir, Mode: 0o755}}

// resolve walks to name as the kernel would.
func (v *View) resolve(op, name string) (*file, error) {
	const maxLinks, maxSteps = 40, 2 * tree.MaxDepth // a task wrote the links, so the work they cause is bounded
	at, rest, links := rootFolder, name, 0
	for steps := 0; rest != ""; steps++ {
		var step string
		step, rest, _ = strings.Cut(rest, "/")
		next := v.lookup(path.Join("/", at.Path, step))
		if next == nil || at.Kind != tree.Dir || links > maxLinks || steps > maxSteps {
			return nil, &fs.PathError{Op: op, Path: name, Err: fs.ErrNotExist}
		}
		if link := v.inode(next); link.Kind == tree.Symlink {
			if links, rest = links+1, link.Target+"/"+rest; path.IsAbs(rest) {
				at = rootFolder
			}
			continue
		}
		at = next
	}
	return at, nil
}

// lookup returns the file at a clean path, or nil.
func (v *View) lookup(name string) *file {
	if name == "/" {
		return rootFolder
	}
	if i, ok := find(v.files, name); ok && v.files[i].Kind != tree.Whiteout {
		return v.files[i]
	}
	return nil
}

// inode returns the file that has the attributes and the contents of f.
func (v *View) inode(f *file) *file {
	if f.Kind == tree.HardLink {
		if target := v.lookup(f.Target); target != nil {
			return target
		}
	}
	return f
}

// below returns all that is inside dir.
func (v *View) below(dir *file) []*file {
	start, _ := find(v.files, dir.Path+"/")
	end := start
	for end < len(v.files) && tree.Below(v.files[end].Path, dir.Path) {
		end++
	}
	return v.files[start:end]
}

type fileInfo struct {
	name  string
	entry *tree.Entry
}

var modeOfKind = map[tree.Kind]fs.FileMode{
	tree.Dir: fs.ModeDir, tree.Symlink: fs.ModeSymlink, tree.FIFO: fs.ModeNamedPipe,
	tree.CharDevice: fs.ModeDevice | fs.ModeCharDevice, tree.BlockDevice: fs.ModeDevice,
}

func (i fileInfo) Name() string       { return i.name }
func (i fileInfo) Size() int64        { return i.entry.Size }
func (i fileInfo) ModTime() time.Time { return i.entry.ModTime }
func (i fileInfo) IsDir() bool        { return i.entry.Kind == tree.Dir }
func (i fileInfo) Sys() any           { return *i.entry }

func (i fileInfo) Mode() fs.FileMode {
	mode := modeOfKind[i.entry.Kind] | fs.FileMode(i.entry.Mode).Perm()
	for bit, flag := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if i.entry.Mode&(0o1000<<bit) != 0 {
			mode |= flag
		}
	}
	return mode
}

// fileReader reads one file at any offset.
type fileReader struct {
	ctx     context.Context
	blocks  *pack.Cache
	extents []extent
}

// ReadAt fills p. The caller keeps within the file's size.
func (r *fileReader) ReadAt(p []byte, offset int64) (int, error) {
	clear(p)
	first := sort.Search(len(r.extents), func(i int) bool { return r.extents[i].end() > offset })
	for _, x := range r.extents[first:] {
		if x.offset-offset >= int64(len(p)) {
			break
		}
		data, err := r.blocks.Read(r.ctx, x.Block)
		if err != nil {
			return 0, err
		}
		copy(p[max(0, x.offset-offset):], data[max(0, offset-x.offset):])
	}
	return len(p), nil
}
