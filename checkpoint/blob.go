package checkpoint

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
)

// blobHead is the object that makes an upload a blob. It is stored last.
type blobHead struct {
	Version int   `json:"version"`
	Size    int64 `json:"size"`
	Parts   int   `json:"parts"`
}

// PutBlob stores what r holds, for owner alone, and returns its digest,
// "sha256:HEX". More than limit bytes give ErrTooLarge; zero means no limit.
// If it fails, or the owner has that blob already, it deletes what it stored.
func PutBlob(ctx context.Context, store Store, owner string, r io.Reader, limit int64) (digest string, size int64, err error) {
	if err := object.CheckTokens(owner); err != nil {
		return "", 0, fmt.Errorf("store blob: %w", err)
	}
	id, up, sum := newTimeID(), object.NewUpload(ctx, store), sha256.New()
	size, err = putParts(up, partsPrefix(owner, id), io.TeeReader(r, sum), limit)
	b := blob{store, owner, hex.EncodeToString(sum.Sum(nil))}
	if err == nil {
		err = b.publish(ctx, up, id, size)
	}
	if err != nil {
		return "", 0, fmt.Errorf("store blob: %w", up.Abort(err))
	}
	return b.digest(), size, nil
}

func putParts(up *object.Upload, prefix string, r io.Reader, limit int64) (size int64, err error) {
	for i := 0; ; i++ {
		part, err := readPart(r)
		if err != nil {
			return 0, err
		}
		if size += int64(len(part)); limit > 0 && size > limit {
			return 0, fmt.Errorf("%w: the limit is %d bytes", ErrTooLarge, limit)
		}
		if len(part) > 0 {
			if err := up.Put(partName(prefix, i), part); err != nil {
				return 0, err
			}
		}
		if len(part) < object.ChunkSize {
			return size, up.Wait()
		}
	}
}

// readPart returns a short part only at the end of r. io.ReadFull would not do:
// it reports that end with the same error as HTTP does a body that was cut off.
func readPart(r io.Reader) ([]byte, error) {
	part := make([]byte, object.ChunkSize)
	for n := 0; n < len(part); {
		read, err := r.Read(part[n:])
		n += read
		if err == io.EOF { // only a bare EOF is a clean end
			return part[:n], nil
		} else if err != nil {
			return nil, err
		}
	}
	return part, nil
}

// publish makes the finished upload id a copy of b, unless b has one.
func (b blob) publish(ctx context.Context, up *object.Upload, id timeID, size int64) error {
	switch err := b.touch(ctx); {
	case err == nil:
		return object.Delete(ctx, b.store, up.Names())
	case !errors.Is(err, ErrNotFound):
		return err
	}
	parts, err := object.List(ctx, b.store, partsPrefix(b.owner, id))
	if err != nil {
		return err
	}
	if len(parts) != len(up.Names()) {
		return errors.New("the upload took so long that its start expired: send it again")
	}
	head, err := json.Marshal(blobHead{Version: formatVersion, Size: size, Parts: len(parts)})
	if err != nil {
		return err
	}
	used, name := b.name(usedMarker, newTimeID()), b.name(headMarker, id)
	up.Adopt(name, used)
	if err := b.putMarker(ctx, used); err != nil {
		return err
	}
	return object.Write(ctx, b.store, name, head)
}

// OpenBlob returns the contents of one of owner's blobs, or ErrNotFound.
// The reader verifies the digest before it reports the end.
func OpenBlob(ctx context.Context, store Store, owner, digest string) (io.ReadCloser, error) {
	b, err := parseBlob(store, owner, digest)
	var r io.ReadCloser
	if err == nil {
		r, err = b.open(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("open blob %.80s: %w", digest, err)
	}
	return r, nil
}

func (b blob) open(ctx context.Context) (io.ReadCloser, error) {
	m, err := b.markers(ctx)
	if err != nil {
		return nil, err
	}
	copies := m.safeCopies()
	if len(copies) == 0 {
		copies = m.heads // the sweep may yet spare them
	}
	if len(copies) == 0 {
		return nil, ErrNotFound
	}
	id := slices.Max(copies)
	var head blobHead
	if err := getVersioned(ctx, b.store, b.name(headMarker, id), &head); err != nil {
		return nil, err
	}
	parts := object.NewDownload(ctx, head.Parts, object.Concurrency-1, func(ctx context.Context, i int) ([]byte, error) {
		return object.Read(ctx, b.store, partName(partsPrefix(b.owner, id), i))
	})
	return &blobReader{blob: b, parts: parts, sum: sha256.New(), left: head.Size}, nil
}

type blobReader struct {
	blob  blob
	parts *object.Download
	sum   hash.Hash
	left  int64
}

func (r *blobReader) Read(p []byte) (int, error) {
	n, err := r.parts.Read(p)
	r.sum.Write(p[:n])
	r.left -= int64(n)
	// Checking with the last bytes also protects a caller that knows the size and never reads the end.
	if (r.left <= 0 || errors.Is(err, io.EOF)) && hex.EncodeToString(r.sum.Sum(nil)) != r.blob.hex {
		return 0, fmt.Errorf("blob %s is %w: %w", r.blob.digest(), object.ErrCorrupt, object.ErrChecksum)
	}
	return n, err
}

func (r *blobReader) Close() error {
	r.parts.Stop()
	return nil
}
