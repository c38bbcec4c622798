package checkpoint

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/rekindle-vm/rekindle/checkpoint/tree"
)

// Writer makes the checkpoints of one attempt. It and its Drafts are for one
// goroutine at a time.
type Writer struct {
	store  Store
	prefix string
	stem   string // starts the names of its objects, within the scope
	serial int
	quota  int64

	committed *manifest // the ledger's checkpoint
	parent    *manifest // what the next stream builds on: committed, or a staged draft
	scan      uint64    // the guest's last scan that parent is known to match
	garbage   []string  // objects that it has yet to delete
}

// NewWriter returns a Writer that continues from parent, and names its objects
// after the claim's token. quota bounds one checkpoint's size before
// compression, with holes and repeated blocks left out; zero means no bound.
func NewWriter(ctx context.Context, store Store, scope Scope, token string, parent Ref, quota int64) (*Writer, error) {
	if err := checkTokens(scope.ID, scope.Incarnation, token); err != nil {
		return nil, fmt.Errorf("start checkpoints: %w", err)
	}
	if parent != "" && !strings.HasPrefix(string(parent), scope.prefix()) {
		return nil, fmt.Errorf("start checkpoints of %s: %s belongs to another task", scope.ID, parent)
	}
	m, err := loadManifest(ctx, store, parent)
	if err != nil {
		return nil, err
	}
	return &Writer{store: store, prefix: scope.prefix(), stem: token + "." + nonce() + "-", quota: quota, committed: m, parent: m}, nil
}

// Restore writes the last committed or staged checkpoint as a whole stream, for a fresh tree.
func (w *Writer) Restore(ctx context.Context, out io.Writer) error {
	w.scan = 0
	contents := newContents(ctx, source{w.store, w.prefix, locate(w.parent.packs)}, blocksOf(w.parent.files))
	defer contents.stop()
	if err := encodeFiles(out, w.parent.files, contents.next); err != nil {
		return fmt.Errorf("restore checkpoint %s: %w", w.parent.ref, err)
	}
	return nil
}

// Save stores the last committed or staged checkpoint with the given changes, a
// stream that it does not trust. If it fails, it deletes what it stored, or leaves
// that to the next Draft if the store is down.
func (w *Writer) Save(ctx context.Context, changes io.Reader) (*Draft, error) {
	dec, err := tree.NewDecoder(changes)
	if err != nil {
		return nil, fmt.Errorf("save files: %w", err)
	}
	if dec.Header.Base > w.scan {
		return nil, fmt.Errorf("save files: the changes build on scan %d, which was never committed", dec.Header.Base)
	}
	s := &save{Writer: w, upload: newUpload(ctx, w.store)}
	next, err := s.run(ctx, dec)
	if err == nil {
		err = s.upload.wait()
	}
	if err != nil {
		err = s.upload.abort(err)
		w.garbage = append(w.garbage, s.upload.names...)
		return nil, fmt.Errorf("save files: %w", err)
	}
	if next == w.parent {
		w.scan = dec.Header.Seq
	}
	return &Draft{
		Ref: next.ref, Changed: next != w.committed,
		writer: w, parent: w.parent, manifest: next, scan: dec.Header.Seq, fresh: s.upload.names,
	}, nil
}

// save is one call of Save.
type save struct {
	*Writer
	upload *upload
}

// run returns the new manifest, or the parent if nothing changed.
func (s *save) run(ctx context.Context, dec *tree.Decoder) (*manifest, error) {
	packer := &packer{put: s.put}
	var m *merge // made on demand: most streams are empty
	for e, err := range dec.Entries() {
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		if m == nil {
			m = newMerge(s.parent, packer, s.quota)
		}
		if err := m.apply(ctx, dec, e); err != nil {
			return nil, err
		}
	}
	if m == nil || !m.changed {
		return s.parent, nil
	}
	if err := m.keep(len(m.rest)); err != nil {
		return nil, err
	}
	keep, move := triage(s.parent.packs, m.live)
	if err := packer.repack(ctx, s.store, s.parent, move, m.live); err != nil {
		return nil, fmt.Errorf("compact packs: %w", err)
	}
	if err := packer.flush(); err != nil {
		return nil, err
	}
	next := &manifest{prefix: s.prefix, files: m.files, packs: append(keep, packer.packs...)}
	return next, s.putManifest(next)
}

// putManifest stores m and fills in its root and its Ref.
func (s *save) putManifest(m *manifest) error {
	packs := newPageWriter(s.parent.root.Packs, s.put)
	files := newPageWriter(s.parent.root.Files, s.put)
	if err := cmp.Or(encodePacks(packs, m.packs), packs.flush(), encodeFiles(files, m.files, nil), files.flush()); err != nil {
		return err
	}
	m.root = root{Version: formatVersion, Packs: packs.pages, Files: files.pages}
	data, err := json.Marshal(m.root)
	if err != nil {
		return err
	}
	name, err := s.put(data)
	m.ref = Ref(s.prefix + name)
	return err
}

// put stores data under a fresh name, which it returns relative to the scope.
func (s *save) put(data []byte) (string, error) {
	s.serial++
	name := s.stem + strconv.Itoa(s.serial)
	return name, s.upload.put(s.prefix+name, data)
}
