package object

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	// ChunkSize is the size into which bulk data is cut. Even when it does not
	// compress, the object stays well under MaxSize.
	ChunkSize = 768 << 10
	// maxDecoded bounds what any object may expand to.
	maxDecoded = 1 << 20
)

// The whole process shares one encoder and one decoder, so the memory for
// compression does not grow with the number of tasks.
var (
	encoder = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithWindowSize(maxDecoded), zstd.WithZeroFrames(true), zstd.WithLowerEncoderMem(true),
			zstd.WithEncoderConcurrency(min(runtime.GOMAXPROCS(0), 8)))
	})
	decoder = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxDecoded))
	})
)

// Write stores data as one zstd frame, with its checksum.
func Write(ctx context.Context, store Store, name string, data []byte) error {
	if len(data) > maxDecoded {
		return fmt.Errorf("store %s: %d bytes could not be read back", name, len(data))
	}
	enc, err := encoder()
	if err != nil {
		return err
	}
	return store.Put(ctx, name, enc.EncodeAll(data, make([]byte, 0, enc.MaxEncodedSize(len(data)))))
}

// Read returns the data that Write stored.
func Read(ctx context.Context, store Store, name string) ([]byte, error) {
	dec, err := decoder()
	if err != nil {
		return nil, err
	}
	frame, err := store.Get(ctx, name)
	if err != nil {
		return nil, err
	}
	data, err := dec.DecodeAll(frame, nil)
	if err != nil {
		return nil, Corrupt(name, err)
	}
	return data, nil
}

var (
	// ErrCorrupt means that something in the store is not as it was written.
	ErrCorrupt = errors.New("corrupt")
	// ErrChecksum means that data does not match the sum that was recorded for it.
	ErrChecksum = errors.New("checksum mismatch")
)

// Corrupt returns the error for an object whose contents are wrong.
func Corrupt(name string, cause error) error {
	return fmt.Errorf("object %s is %w: %w", name, ErrCorrupt, cause)
}
