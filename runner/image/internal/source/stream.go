package source

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
)

// maxZstdWindow is the most memory that the zstd program grants by default.
const maxZstdWindow = 128 << 20

var errCorrupt = errors.New("corrupt data")

// A verifier fails in place of io.EOF unless what it read has the wanted digest.
type verifier struct {
	r    io.Reader
	want v1.Hash
	hash hash.Hash
}

func verified(r io.Reader, want v1.Hash) (io.Reader, error) {
	h, err := v1.Hasher(want.Algorithm)
	if err != nil {
		return nil, fault.Permanentf("invalid digest: %w", err)
	}
	return &verifier{io.TeeReader(r, h), want, h}, nil
}

func (v *verifier) Read(p []byte) (int, error) {
	n, err := v.r.Read(p)
	if errors.Is(err, io.EOF) {
		if got := hex.EncodeToString(v.hash.Sum(nil)); got != v.want.Hex {
			err = fmt.Errorf("%w: its digest is %s:%s, not %s", errCorrupt, v.want.Algorithm, got, v.want)
		}
	}
	return n, err
}

// A countingReader reports each read to a function, whose error ends the stream.
type countingReader struct {
	r      io.Reader
	report func(n int64) error
}

func (m countingReader) Read(p []byte) (int, error) {
	n, err := m.r.Read(p)
	if stop := m.report(int64(n)); stop != nil {
		return n, stop
	}
	return n, err
}

// bounded reads r until ctx ends or the budget, which readers may share in turn, is overdrawn.
func bounded(ctx context.Context, r io.Reader, budget *int64) io.Reader {
	return countingReader{r, func(n int64) error {
		if *budget -= n; *budget < 0 {
			return ErrTooLarge
		}
		return ctx.Err()
	}}
}

// readDocument reads an index, a manifest or a configuration, and verifies it if want is set.
func readDocument(r io.Reader, want v1.Hash) (data []byte, err error) {
	if isSet(want) {
		if r, err = verified(r, want); err != nil {
			return nil, err
		}
	}
	data, err = io.ReadAll(io.LimitReader(r, maxDocument+1))
	if len(data) > maxDocument {
		return nil, fault.Permanentf("it is larger than %d MiB", maxDocument>>20)
	}
	return data, err
}

// decompress goes by a stream's first bytes, as Docker does, since media types
// are often wrong. Closing the result does not close r.
func decompress(r io.Reader) (_ io.ReadCloser, compressed bool, err error) {
	br := bufio.NewReaderSize(r, 256<<10)
	head, err := br.Peek(10)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, false, err
	}
	switch {
	case bytes.HasPrefix(head, []byte("\x1f\x8b\x08")):
		zr, err := gzip.NewReader(br)
		return zr, true, err
	case isZstd(head):
		zr, err := zstd.NewReader(br, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, true, err
		}
		return zr.IOReadCloser(), true, nil
	case bytes.HasPrefix(head, []byte("BZh")) && bytes.HasSuffix(head, []byte("1AY&SY")):
		return io.NopCloser(bzip2.NewReader(br)), true, nil
	case bytes.HasPrefix(head, []byte("\xfd7zXZ\x00")):
		return nil, true, fault.Permanentf("xz compression is not supported; use gzip or zstd")
	default:
		return io.NopCloser(br), false, nil
	}
}

// isZstd recognises a data frame, and the skippable frames that may come before one.
func isZstd(head []byte) bool {
	return bytes.HasPrefix(head, []byte("\x28\xb5\x2f\xfd")) ||
		len(head) >= 4 && head[0]&0xf0 == 0x50 && string(head[1:4]) == "\x2a\x4d\x18"
}

// copyToScratch copies up to MaxBytes to a scratch file, and rewinds it.
func (h *Host) copyToScratch(ctx context.Context, r io.Reader) (*os.File, error) {
	f, err := h.Scratch()
	if err != nil {
		return nil, err
	}
	budget := h.MaxBytes
	if _, err = io.Copy(f, bounded(ctx, r, &budget)); err == nil {
		_, err = f.Seek(0, io.SeekStart)
	}
	if err != nil {
		discard(f)
		return nil, err
	}
	return f, nil
}
