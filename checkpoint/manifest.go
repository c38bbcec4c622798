package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/checkpoint/pack"
	"github.com/rekindle-vm/rekindle/checkpoint/tree"
)

// formatVersion is that of manifests and blobs.
const formatVersion = 1

// manifest is a checkpoint in memory. It does not change once stored, and
// shares its unchanged files and packs with its parent.
//
// Files name their blocks by content, and only the list of packs says where
// those are. So moving a block rewrites no page of files.
type manifest struct {
	ref    Ref
	prefix string // of its scope; the names inside a manifest are relative to it
	root   root
	packs  []*pack.Pack
	files  []*file // in stream order
}

// root is the object that a Ref names.
type root struct {
	Version int           `json:"version"`
	Packs   []object.Page `json:"packs"`
	Files   []object.Page `json:"files"`
}

// file is an entry of any kind, with the blocks of its contents.
type file struct {
	*tree.Entry
	extents []extent
}

// extent puts a block at an offset of a file.
type extent struct {
	offset int64
	pack.Block
}

func (x extent) end() int64 { return x.offset + int64(x.Size) }

func (f *file) equal(o *file) bool { return f.Equal(o.Entry) && slices.Equal(f.extents, o.extents) }

// find returns the index at which path is, or would be, in files.
func find(files []*file, path string) (int, bool) {
	return slices.BinarySearchFunc(files, path, func(f *file, path string) int { return tree.Compare(f.Path, path) })
}

// objects returns the name of every object that m needs.
func (m *manifest) objects() map[string]bool {
	if m.ref == "" {
		return nil
	}
	names := map[string]bool{string(m.ref): true}
	for _, p := range slices.Concat(m.root.Packs, m.root.Files) {
		names[m.prefix+p.Name] = true
	}
	for _, p := range m.packs {
		names[p.Object(m.prefix)] = true
	}
	return names
}

func loadManifest(ctx context.Context, store Store, ref Ref) (*manifest, error) {
	m, err := loadObjectList(ctx, store, ref)
	if err != nil || ref == "" {
		return m, err
	}
	pages := object.ReadPages(ctx, store, m.prefix, m.root.Files)
	defer pages.Stop()
	if m.files, err = decodeFiles(pages); err != nil {
		return nil, fmt.Errorf("read checkpoint %s: %w", ref, err)
	}
	return m, nil
}

// loadObjectList loads a manifest without its files.
func loadObjectList(ctx context.Context, store Store, ref Ref) (*manifest, error) {
	if ref == "" {
		return &manifest{}, nil
	}
	scope, _, ok := parseName(string(ref))
	if !ok {
		return nil, fmt.Errorf("read checkpoint %q: not the name of a checkpoint", ref)
	}
	m := &manifest{ref: ref, prefix: scope.Prefix()}
	err := getVersioned(ctx, store, string(ref), &m.root)
	if err == nil {
		pages := object.ReadPages(ctx, store, m.prefix, m.root.Packs)
		defer pages.Stop()
		m.packs, err = pack.Decode(pages)
	}
	if err != nil {
		return nil, fmt.Errorf("read checkpoint %s: %w", ref, err)
	}
	return m, nil
}

// getVersioned reads a JSON object into v, unless its version is one that this program does not know.
func getVersioned(ctx context.Context, store Store, name string, v any) error {
	data, err := object.Read(ctx, store, name)
	if err != nil {
		return err
	}
	var head struct{ Version int }
	switch err := json.Unmarshal(data, &head); {
	case err != nil:
		return object.Corrupt(name, err)
	case head.Version < 1:
		return object.Corrupt(name, errors.New("it has no version"))
	case head.Version > formatVersion:
		return fmt.Errorf("it has format version %d, but this program reads up to version %d: upgrade it", head.Version, formatVersion)
	}
	return json.Unmarshal(data, v)
}

// encodeFiles writes files as a stream. contents, if not nil, supplies the data of their blocks.
func encodeFiles(w io.Writer, files []*file, contents *pack.Reader) (err error) {
	enc := tree.NewEncoder(w, tree.Header{})
	for _, f := range files {
		if err := enc.Entry(f.Entry); err != nil {
			return err
		}
		for _, x := range f.extents {
			b := tree.Block{Offset: x.offset, Size: int(x.Size), Sum: x.Sum}
			if contents != nil {
				if b.Data, err = contents.Next(); err != nil {
					return err
				}
			}
			if err := enc.Block(b); err != nil {
				return err
			}
		}
	}
	return enc.Close()
}

func decodeFiles(r io.Reader) ([]*file, error) {
	dec, err := tree.NewDecoder(r)
	if err != nil {
		return nil, err
	}
	var files []*file
	for e, err := range dec.Entries() {
		if err != nil {
			return nil, err
		}
		f := &file{Entry: e}
		for b, err := range dec.Blocks() {
			if err != nil {
				return nil, err
			}
			f.extents = append(f.extents, extent{b.Offset, pack.Block{Sum: b.Sum, Size: uint32(b.Size)}})
		}
		files = append(files, f)
	}
	return files, nil
}

// blocksOf lists the blocks of files, in order.
func blocksOf(files []*file) []pack.Block {
	var blocks []pack.Block
	for _, f := range files {
		for _, x := range f.extents {
			blocks = append(blocks, x.Block)
		}
	}
	return blocks
}
