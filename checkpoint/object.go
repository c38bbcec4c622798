package checkpoint

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"
)

const (
	// chunkSize is the most file data in one object. Even when that does not
	// compress, the object stays well under MaxObject.
	chunkSize = 768 << 10
	// maxDecoded bounds what any object may expand to.
	maxDecoded = 1 << 20
	// transfers is how many calls to the store one operation has under way.
	transfers = 4
	// cleanupTimeout bounds the clean-up after a failure, which outlives its
	// caller's context. What it misses is left to the sweeps.
	cleanupTimeout = 30 * time.Second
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

// putObject stores data as one zstd frame, with its checksum.
func putObject(ctx context.Context, store Store, name string, data []byte) error {
	if len(data) > maxDecoded {
		return fmt.Errorf("store %s: %d bytes could not be read back", name, len(data))
	}
	enc, err := encoder()
	if err != nil {
		return err
	}
	return store.Put(ctx, name, enc.EncodeAll(data, make([]byte, 0, enc.MaxEncodedSize(len(data)))))
}

func getObject(ctx context.Context, store Store, name string) ([]byte, error) {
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
		return nil, corrupt(name, err)
	}
	return data, nil
}

var errChecksum = errors.New("checksum mismatch")

func corrupt(name string, cause error) error {
	return fmt.Errorf("object %s is corrupt: %w", name, cause)
}

// nonce returns a token that is not returned again.
func nonce() string { return rand.Text()[:12] }

// deleteAll deletes the named objects, and stops at the first failure.
func deleteAll(ctx context.Context, store Store, names []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(transfers)
	for _, name := range names {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return store.Delete(ctx, name)
		})
	}
	return group.Wait()
}

func listAll(ctx context.Context, store Store, prefix string) ([]string, error) {
	var names []string
	for name, err := range store.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	return names, nil
}
