package sim

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"sync"

	"github.com/rekindle-vm/rekindle/checkpoint/tree"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

// files is a guest's file system: regular files in memory, by absolute path.
type files struct {
	scope tree.Options

	mu   sync.Mutex
	data map[string][]byte
	// changed holds the paths that the host may lack, each with the number of
	// scans made before its last change.
	changed map[string]int
	scans   int
}

func newFiles(persist []string) *files {
	return &files{scope: tree.Options{Include: persist, Exclude: proto.Volatile}, data: map[string][]byte{}, changed: map[string]int{}}
}

func (f *files) persisted(name string) bool { return f.scope.Covers(name) }

func (f *files) read(name string) ([]byte, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	data, ok := f.data[name]
	if !ok {
		return nil, &fs.PathError{Op: "read", Path: name, Err: fs.ErrNotExist}
	}
	return data, nil
}

func (f *files) list() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Sorted(maps.Keys(f.data))
}

func (f *files) write(name string, data []byte) { f.change(name, func() { f.data[name] = data }) }

func (f *files) remove(name string) { f.change(name, func() { delete(f.data, name) }) }

func (f *files) change(name string, apply func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	apply()
	if f.persisted(name) {
		f.changed[name] = f.scans
	}
}

func (f *files) unsaved() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.changed) > 0
}

// restore takes the regular files of a checkpoint.
func (f *files) restore(r io.Reader) error {
	dec, err := tree.NewDecoder(r)
	if err != nil {
		return err
	}
	for entry, err := range dec.Entries() {
		if err != nil {
			return err
		}
		if entry.Kind != tree.File {
			continue
		}
		data := make([]byte, entry.Size)
		for block, err := range dec.Blocks() {
			if err != nil {
				return err
			}
			copy(data[block.Offset:], block.Data)
		}
		f.data[entry.Path] = data
	}
	return nil
}

// scan writes each changed file whole. That is right whether or not the host
// took a scan that was never committed.
func (f *files) scan(w io.Writer) error {
	kinds, data := f.snapshot()
	enc := tree.NewEncoder(w, tree.Header{})
	for _, name := range slices.SortedFunc(maps.Keys(kinds), tree.Compare) {
		entry := &tree.Entry{Path: name, Kind: kinds[name], Mode: 0o755, Size: int64(len(data[name]))}
		err, offset := enc.Entry(entry), int64(0)
		for block := range slices.Chunk(data[name], tree.BlockSize) {
			err = errors.Join(err, enc.Block(tree.Block{Offset: offset, Data: block}))
			offset += tree.BlockSize
		}
		if err != nil {
			return fmt.Errorf("scan files: %w", err)
		}
	}
	return enc.Close()
}

// snapshot returns the changed paths with the folders above them, at one moment.
func (f *files) snapshot() (map[string]tree.Kind, map[string][]byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.scans++
	kinds, contents := map[string]tree.Kind{}, map[string][]byte{}
	for name := range f.changed {
		data, ok := f.data[name]
		if !ok {
			kinds[name] = tree.Gone
			continue
		}
		kinds[name], contents[name] = tree.File, data
	}
	for name := range contents {
		for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
			kinds[dir] = tree.Dir
		}
	}
	return kinds, contents
}

// ackScan forgets the changes that the last scan held.
func (f *files) ackScan() {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.changed, func(_ string, before int) bool { return before < f.scans })
}
