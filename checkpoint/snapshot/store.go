package snapshot

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
)

// IsDamaged reports whether a read failed because something is missing from the store,
// or is not as it was written. After any other error it may succeed later.
func IsDamaged(err error) bool {
	return errors.Is(err, object.ErrNotFound) || errors.Is(err, object.ErrCorrupt)
}

// Store reads the snapshots of one task, and writes them in the name of one claim.
// A write that fails deletes what it stored.
type Store struct {
	plain, sealed object.Store
	scope         checkpoint.Scope
	owner, token  string
}

// NewStore returns the Store of a claim with the given token.
func NewStore(objects object.Store, key object.Key, scope checkpoint.Scope, owner, token string) (*Store, error) {
	if err := object.CheckTokens(scope.ID, scope.Incarnation, owner, token); err != nil {
		return nil, fmt.Errorf("start snapshots: %w", err)
	}
	sealed, err := object.Sealed(objects, key, "snapshot "+scope.Prefix())
	return &Store{plain: objects, sealed: sealed, scope: scope, owner: owner, token: token}, err
}

// SetToken names the next objects after another token.
func (s *Store) SetToken(token string) { s.token = token }

// PutTemplate stores a template's pages, and returns the digest for a [Ref].
func (s *Store) PutTemplate(ctx context.Context, pages Pages) (digest string, err error) {
	r, w := io.Pipe()
	encoded := make(chan struct{})
	go func() {
		defer close(encoded)
		buffered := bufio.NewWriterSize(w, object.ChunkSize)
		w.CloseWithError(errors.Join(encode(buffered, pages), buffered.Flush()))
	}()
	digest, _, err = checkpoint.PutBlob(ctx, s.plain, s.owner, r, 0)
	r.CloseWithError(err)
	<-encoded
	return digest, err
}

// KeepTemplate keeps a template from the sweep, or returns [object.ErrNotFound].
func (s *Store) KeepTemplate(ctx context.Context, digest string) error {
	return checkpoint.TouchBlob(ctx, s.plain, s.owner, digest)
}

// Append stores a snapshot that is parent with some changes, and with another head.
func (s *Store) Append(ctx context.Context, parent Ref, head io.Reader, changes Pages) (Ref, error) {
	layer, err := s.writeLayer(ctx, changes)
	if err != nil {
		return Ref{}, fmt.Errorf("store changed pages: %w", err)
	}
	next := Ref{Template: parent.Template, Layers: append(slices.Clone(parent.Layers), layer)}
	next.Head, err = s.write(ctx, func(w io.Writer) error {
		_, err := io.Copy(w, head)
		return err
	})
	if err != nil {
		return Ref{}, errors.Join(fmt.Errorf("store the devices' state: %w", err), s.Delete(ctx, next, parent))
	}
	return next, nil
}

// Compact stores the same snapshot as a shorter chain. See [Ref.NeedsCompaction].
func (s *Store) Compact(ctx context.Context, ref Ref) (Ref, error) {
	keep := ref.layersToKeep()
	merged, err := s.writeLayer(ctx, s.Merge(ctx, nil, ref.Layers[keep:]))
	if err != nil {
		return Ref{}, fmt.Errorf("merge layers: %w", err)
	}
	ref.Layers = append(ref.Layers[:keep:keep], merged)
	return ref, nil
}

// Delete deletes what old needs and kept does not. It leaves templates to the sweep.
func (s *Store) Delete(ctx context.Context, old, kept Ref) error {
	return object.Delete(ctx, s.plain, old.ObjectsBeyond(kept, s.scope))
}

// Head reads what was given to Append.
func (s *Store) Head(ctx context.Context, ref Ref) io.ReadCloser { return s.read(ctx, ref.Head) }

// Pages yields each page of a snapshot once. Those that it leaves out are zeros. It is nil if there is no layer.
func (s *Store) Pages(ctx context.Context, ref Ref) Pages {
	return s.Merge(ctx, s.Template(ctx, ref), ref.Layers)
}

// Template yields the pages of a snapshot's template. It is nil if there is none.
func (s *Store) Template(ctx context.Context, ref Ref) Pages {
	if ref.Template == "" {
		return nil
	}
	return decode(ref.Template, func() (io.ReadCloser, error) { return checkpoint.OpenBlob(ctx, s.plain, s.owner, ref.Template) })
}

// Merge lays layers over pages, which may be nil.
func (s *Store) Merge(ctx context.Context, pages Pages, layers []Stream) Pages {
	for _, stream := range layers {
		layer := decode(stream.Name, func() (io.ReadCloser, error) { return s.read(ctx, stream), nil })
		if pages == nil {
			pages = layer
		} else {
			pages = overlay(pages, layer)
		}
	}
	return pages
}

func (s *Store) read(ctx context.Context, stream Stream) io.ReadCloser {
	return object.NewDownload(ctx, stream.Objects, object.Concurrency-1, func(ctx context.Context, i int) ([]byte, error) {
		return object.Read(ctx, s.sealed, stream.object(s.scope, i))
	})
}

func (s *Store) writeLayer(ctx context.Context, pages Pages) (Stream, error) {
	var count int64
	layer, err := s.write(ctx, func(w io.Writer) error {
		return encode(w, func(yield func(Page, error) bool) {
			for page, err := range pages {
				if count++; !yield(page, err) {
					return
				}
			}
		})
	})
	layer.Pages = count
	return layer, err
}

// write stores what produce writes as a new stream.
func (s *Store) write(ctx context.Context, produce func(io.Writer) error) (Stream, error) {
	stream, metered := Stream{Name: s.token + "." + checkpoint.SnapshotMark + object.Nonce()}, &meter{Store: s.sealed}
	upload := object.NewUpload(ctx, metered)
	chunks := &chunker{put: func(chunk []byte) error {
		stream.Objects++
		return errors.Join(ctx.Err(), upload.Put(stream.object(s.scope, stream.Objects-1), chunk))
	}}
	err := produce(chunks)
	if err == nil {
		err = chunks.flush()
	}
	if err == nil {
		err = upload.Wait()
	}
	if err != nil {
		return Stream{}, upload.Abort(err)
	}
	stream.Bytes = metered.bytes.Load()
	return stream, nil
}

// meter counts what is put.
type meter struct {
	object.Store
	bytes atomic.Int64
}

func (m *meter) Put(ctx context.Context, name string, data []byte) error {
	m.bytes.Add(int64(len(data)))
	return m.Store.Put(ctx, name, data)
}

// chunker cuts what is written into chunks, which its receiver may keep.
type chunker struct {
	put   func(chunk []byte) error
	chunk []byte
	// last is the size of the chunk before. The first grows as it is written, since most snapshots' heads are small.
	last int
}

func (c *chunker) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		if c.chunk == nil {
			c.chunk = make([]byte, 0, c.last)
		}
		n := min(len(rest), object.ChunkSize-len(c.chunk))
		if c.chunk, rest = append(c.chunk, rest[:n]...), rest[n:]; len(c.chunk) == object.ChunkSize {
			if err := c.flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

func (c *chunker) flush() error {
	chunk := c.chunk
	if c.chunk, c.last = nil, len(chunk); chunk == nil {
		return nil
	}
	return c.put(chunk)
}
