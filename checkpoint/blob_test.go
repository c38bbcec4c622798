package checkpoint_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/internal/storetest"
	"github.com/rekindle-vm/rekindle/checkpoint/memstore"
)

func putBlob(t *testing.T, store checkpoint.Store, data []byte) string {
	t.Helper()
	digest, size, err := checkpoint.PutBlob(t.Context(), store, "ann", bytes.NewReader(data), int64(len(data)))
	must(t, err)
	if digest != fmt.Sprintf("sha256:%x", sha256.Sum256(data)) || size != int64(len(data)) {
		t.Fatalf("PutBlob of %d bytes = %s, %d", len(data), digest, size)
	}
	return digest
}

func readBlob(t *testing.T, store checkpoint.Store, owner, digest string) ([]byte, error) {
	r, err := checkpoint.OpenBlob(t.Context(), store, owner, digest)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(r)
	return data, errors.Join(err, r.Close())
}

func expectBlob(t *testing.T, store checkpoint.Store, digest string, want []byte) {
	t.Helper()
	if got, err := readBlob(t, store, "ann", digest); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the blob has %d bytes (%v), want the %d stored", len(got), err, len(want))
	}
}

func unused(context.Context, string, string) (bool, error) { return false, nil }

func TestBlobRoundTrip(t *testing.T) {
	for _, size := range []int{0, 1, 768 << 10, 5<<20 + 1} {
		store, data := newSpy(), storetest.Noise(1, size)
		digest := putBlob(t, store, data)
		count := len(storetest.Names(t, store, ""))
		putBlob(t, store, data)
		if names := storetest.Names(t, store, ""); len(names) != count {
			t.Errorf("a second upload left %q", names)
		}
		expectBlob(t, store, digest, data)
	}
}

func TestBlobsArePrivate(t *testing.T) {
	store := newSpy()
	digest := putBlob(t, store, []byte("mine"))
	before := storetest.Names(t, store, "")
	for owner, digest := range map[string]string{"bob": digest, "ann": "sha256:*"} {
		_, err := readBlob(t, store, owner, digest)
		if touchErr := checkpoint.TouchBlob(t.Context(), store, owner, digest); !errors.Is(err, checkpoint.ErrNotFound) || !errors.Is(touchErr, checkpoint.ErrNotFound) {
			t.Errorf("%s asks for %s: %v, %v", owner, digest, err, touchErr)
		}
	}
	expectObjects(t, store, before)
}

func TestFailedUploadLeavesNothing(t *testing.T) {
	store, data := newSpy(), storetest.Noise(1, 2<<20)
	for want, r := range map[error]io.Reader{
		checkpoint.ErrTooLarge: io.MultiReader(bytes.NewReader(data), strings.NewReader("!")),
		io.ErrUnexpectedEOF:    io.MultiReader(bytes.NewReader(data), iotest.ErrReader(io.ErrUnexpectedEOF)),
	} {
		if _, _, err := checkpoint.PutBlob(t.Context(), store, "ann", r, 2<<20); !errors.Is(err, want) {
			t.Errorf("PutBlob = %v, want %v", err, want)
		}
		expectObjects(t, store, nil)
	}
}

func TestDamagedBlobIsDetected(t *testing.T) {
	store := newSpy()
	digest := putBlob(t, store, []byte("precious"))
	for _, bad := range []string{"imposter", "short", "precious and more"} {
		must(t, store.Put(t.Context(), storetest.Names(t, store, "p.")[0], compress(t, []byte(bad))))
		_, err := readBlob(t, store, "ann", digest)
		expectError(t, err, "is corrupt")
	}
}

func TestSweepBlobs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newSpy()
		inUse, touched := putBlob(t, store, []byte("in use")), putBlob(t, store, []byte("touched"))
		kept := len(storetest.Names(t, store, ""))
		putBlob(t, store, []byte("expired"))
		store.before = func(op, name string) error { // a server that dies before the blob is whole
			if op == "delete" || strings.HasPrefix(name, "b.") {
				return errors.New("crash")
			}
			return nil
		}
		_, _, err := checkpoint.PutBlob(t.Context(), store, "ann", strings.NewReader("cut off"), 0)
		expectError(t, err, "crash")
		store.before = nil

		all := storetest.Names(t, store, "")
		must(t, checkpoint.SweepBlobs(t.Context(), store, time.Hour, unused))
		expectObjects(t, store, all)

		time.Sleep(2 * time.Hour)
		must(t, checkpoint.TouchBlob(t.Context(), store, "ann", touched))
		must(t, checkpoint.SweepBlobs(t.Context(), store, time.Hour, func(_ context.Context, owner, digest string) (bool, error) {
			return owner == "ann" && digest == inUse, nil
		}))
		expectBlob(t, store, inUse, []byte("in use"))
		expectBlob(t, store, touched, []byte("touched"))
		if names := storetest.Names(t, store, ""); len(names) != kept {
			t.Errorf("left: %q", names)
		}
	})
}

// TestBlobWantedDuringASweep steps in before each write of a sweep in turn, as
// a client would: it touches the blob, and uploads it again if that fails.
func TestBlobWantedDuringASweep(t *testing.T) {
	data := []byte("contested")
	for _, moment := range []string{"put b.doom", "stored b.doom", "delete b.head", "delete b.doom", "delete p."} {
		synctest.Test(t, func(t *testing.T) {
			store := newSpy()
			digest := putBlob(t, store, data)
			time.Sleep(2 * time.Hour)
			action, mark, _ := strings.Cut(moment, ".")
			reached := false
			store.before = func(op, name string) (err error) {
				if op+" "+name[:1] == action && strings.Contains(name, "."+mark) {
					reached = true
					if err = checkpoint.TouchBlob(t.Context(), store.Store, "ann", digest); errors.Is(err, checkpoint.ErrNotFound) {
						_, _, err = checkpoint.PutBlob(t.Context(), store.Store, "ann", bytes.NewReader(data), 0)
					}
				}
				return err
			}
			must(t, checkpoint.SweepBlobs(t.Context(), store, time.Hour, unused))
			if !reached {
				t.Fatalf("the sweep never came to %q", moment)
			}
			expectBlob(t, store, digest, data)
		})
	}
}

func TestSweepBlobsDrainsAFullStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &memstore.Store{}
		putBlob(t, store, []byte("old"))
		store.MaxBytes = store.Size()
		time.Sleep(2 * time.Hour)
		must(t, checkpoint.SweepBlobs(t.Context(), store, time.Hour, unused))
		expectObjects(t, store, nil)
	})
}
