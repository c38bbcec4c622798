package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/checkpoint/pack"
	"github.com/rekindle-vm/rekindle/checkpoint/tree"
)

// Writer makes the checkpoints of one attempt. It and its Drafts are for one
// goroutine at a time.
type Writer struct {
	store  Store
	prefix string
	stem   string // TOKEN.NONCE-, which with a serial number names an object within the scope
	serial int
	quota  int64
	lent   map[pack.Block]*pack.Pack

	committed *manifest // the ledger's checkpoint
	parent    *manifest // what the next stream builds on: committed, or a staged draft
	scan      uint64    // the guest's last scan that parent is known to match
	garbage   []string  // objects that it has yet to delete
}

// NewWriter returns a Writer that continues from parent, and names its objects
// after the claim's token. quota bounds one checkpoint's size before
// compression, with holes and repeated blocks left out; zero means no bound.
func NewWriter(ctx context.Context, store Store, scope Scope, token string, parent Ref, quota int64) (*Writer, error) {
	if err := object.CheckTokens(scope.ID, scope.Incarnation, token); err != nil {
		return nil, fmt.Errorf("start checkpoints: %w", err)
	}
	if parent != "" && !strings.HasPrefix(string(parent), scope.Prefix()) {
		return nil, fmt.Errorf("start checkpoints of %s: %s belongs to another task", scope.ID, parent)
	}
	m, err := loadManifest(ctx, store, parent)
	if err != nil {
		return nil, err
	}
	w := &Writer{store: store, prefix: scope.Prefix(), quota: quota, committed: m, parent: m}
	w.SetToken(token)
	return w, nil
}

// SetToken names the next objects after another token.
func (w *Writer) SetToken(token string) { w.stem = token + "." + object.Nonce() + "-" }

// Restore writes the last committed or staged checkpoint as a whole stream, for a fresh tree.
func (w *Writer) Restore(ctx context.Context, out io.Writer) error {
	w.scan = 0
	contents := pack.NewIndex(w.store, w.prefix, w.parent.packs).NewReader(ctx, blocksOf(w.parent.files))
	defer contents.Stop()
	if err := encodeFiles(out, w.parent.files, contents); err != nil {
		return fmt.Errorf("restore checkpoint %s: %w", w.parent.ref, err)
	}
	return nil
}

// Scan is the number of the guest's last scan that the Writer's checkpoint is known to match.
func (w *Writer) Scan() uint64 { return w.scan }

// Resume is Restore for a guest that has its files already, because it comes from a
// snapshot. That was taken at the Writer's checkpoint, when Scan gave this number.
func (w *Writer) Resume(scan uint64) { w.scan = scan }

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
	s := &save{Writer: w, upload: object.NewUpload(ctx, w.store)}
	next, err := s.run(ctx, dec)
	if err == nil {
		err = s.upload.Wait()
	}
	if err != nil {
		err = s.upload.Abort(err)
		w.garbage = append(w.garbage, s.upload.Names()...)
		return nil, fmt.Errorf("save files: %w", err)
	}
	if next == w.parent {
		w.scan = dec.Header.Seq
	}
	return &Draft{
		Ref: next.ref, Changed: next != w.committed,
		writer: w, parent: w.parent, manifest: next, scan: dec.Header.Seq, fresh: s.upload.Names(),
	}, nil
}

// save is one call of Save.
type save struct {
	*Writer
	upload *object.Upload
}

// run returns the new manifest, or the parent if nothing changed.
func (s *save) run(ctx context.Context, dec *tree.Decoder) (*manifest, error) {
	var m *merge // made on demand: most streams are empty
	for e, err := range dec.Entries() {
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		if m == nil {
			packs := pack.NewWriter(s.store, s.prefix, s.parent.packs, s.put)
			packs.Lent = s.lent
			m = newMerge(s.parent.files, packs, s.quota)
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
	packs, err := m.packs.Finish(ctx, m.live)
	if err != nil {
		return nil, err
	}
	next := &manifest{prefix: s.prefix, files: m.files, packs: packs}
	return next, s.putManifest(next)
}

// putManifest stores m and fills in its root and its Ref.
func (s *save) putManifest(m *manifest) error {
	packs, err := s.putList(s.parent.root.Packs, func(w io.Writer) error { return pack.Encode(w, m.packs) })
	if err != nil {
		return err
	}
	files, err := s.putList(s.parent.root.Files, func(w io.Writer) error { return encodeFiles(w, m.files, nil) })
	if err != nil {
		return err
	}
	m.root = root{Version: formatVersion, Packs: packs, Files: files}
	data, err := json.Marshal(m.root)
	if err != nil {
		return err
	}
	name, err := s.put(data)
	m.ref = Ref(s.prefix + name)
	return err
}

// putList stores what encode writes as pages, and reuses those of parent that it can.
func (s *save) putList(parent []object.Page, encode func(io.Writer) error) ([]object.Page, error) {
	w := object.NewPageWriter(parent, s.put)
	if err := encode(w); err != nil {
		return nil, err
	}
	return w.Finish()
}

// put stores data under a fresh name, which it returns relative to the scope.
func (s *save) put(data []byte) (string, error) {
	s.serial++
	name := s.stem + strconv.Itoa(s.serial)
	return name, s.upload.Put(s.prefix+name, data)
}

// Draft is a stored checkpoint that the ledger has yet to take or refuse.
//
// If the ledger's answer is unknown, call neither method: Sweep settles it once
// the claim has ended. Nor is either called for a task's final files. Those
// share objects with the last checkpoint, and can be read until a later one is
// committed.
type Draft struct {
	// Ref names the files.
	Ref Ref
	// Changed is false if the files are the same as at the last checkpoint.
	// Ref is then that checkpoint's, and nothing was stored.
	Changed bool

	writer           *Writer
	parent, manifest *manifest
	scan             uint64
	fresh            []string
	state            draftState
}

type draftState int

const (
	undecided draftState = iota
	staged
	committed
	discarded
)

// Committed makes d the parent of the next checkpoint, and deletes the objects
// that only the old parent needed. A failure to delete does not undo that, and
// the next call tries again.
func (d *Draft) Committed(ctx context.Context) error {
	w := d.writer
	switch {
	case d.state == committed:
	case d.state == discarded:
		return errors.New("commit checkpoint: it was discarded")
	case w.parent != d.parent:
		return errors.New("commit checkpoint: another was committed after it was saved")
	case d.Changed:
		w.advance(d, d.manifest)
	}
	d.state = committed
	return w.collect(ctx)
}

// Stage makes d the parent of the next checkpoint without committing it, so that
// the next need not store d's blocks again. The ledger's checkpoint stays whole.
func (d *Draft) Stage(ctx context.Context) error {
	w := d.writer
	if d.state != undecided || w.parent != d.parent {
		return errors.New("stage checkpoint: it is not the newest draft")
	}
	d.state = staged
	w.advance(d, w.committed)
	return w.collect(ctx)
}

// advance makes d the parent, and notes as garbage what neither it nor committed needs.
func (w *Writer) advance(d *Draft, committed *manifest) {
	before, needed := objectsOf(w.parent, w.committed), objectsOf(d.manifest, committed)
	for name := range before {
		if !needed[name] && strings.HasPrefix(name, w.prefix) { // what it has borrowed is the sweep's to delete
			w.garbage = append(w.garbage, name)
		}
	}
	w.committed, w.parent, w.scan = committed, d.manifest, d.scan
}

func objectsOf(manifests ...*manifest) map[string]bool {
	names := map[string]bool{}
	for _, m := range slices.Compact(manifests) {
		maps.Copy(names, m.objects())
	}
	return names
}

// Discard deletes the objects that d added. The ledger must surely have refused it.
func (d *Draft) Discard(ctx context.Context) error {
	switch d.state {
	case staged, committed:
		return errors.New("discard checkpoint: it was committed or staged")
	case undecided:
		d.state = discarded
		d.writer.garbage = append(d.writer.garbage, d.fresh...)
	}
	return d.writer.collect(ctx)
}

func (w *Writer) collect(ctx context.Context) error {
	if err := object.Delete(ctx, w.store, w.garbage); err != nil {
		return fmt.Errorf("delete unused objects: %w", err)
	}
	w.garbage = nil
	return nil
}
