package checkpoint_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/internal/storetest"
	"github.com/rekindle-vm/rekindle/checkpoint/internal/treetest"
	"github.com/rekindle-vm/rekindle/checkpoint/memstore"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/checkpoint/tree"
)

const mib = 1 << 20

// workspace is a real folder with the guest's side and the host's in one process.
type workspace struct {
	*testing.T
	root   string
	store  *spyStore
	guest  *tree.Tree
	writer *checkpoint.Writer
	ref    checkpoint.Ref
}

func newWorkspace(t *testing.T) *workspace {
	w := &workspace{T: t, root: t.TempDir(), store: &spyStore{Store: diskStore{dir: t.TempDir()}}}
	w.guest, w.writer = tree.New(w.root, tree.Options{}), newWriter(t, w.store, "a", "")
	return w
}

// checkpoint commits the changes, and fails if that sends or stores more than limit bytes.
func (w *workspace) checkpoint(what string, limit int) {
	w.Helper()
	w.store.written.Store(0)
	start, sent := time.Now(), &io.LimitedReader{N: 1 << 62}
	must(w, pipe(w.guest.Scan, func(r io.Reader) error {
		sent.R = r
		draft, err := w.writer.Save(w.Context(), sent)
		if err != nil {
			return err
		}
		w.ref = draft.Ref
		return draft.Committed(w.Context())
	}))
	w.guest.AckScan()
	w.Logf("%s: sent %d bytes and stored %d in %v", what, 1<<62-sent.N, w.store.written.Load(), time.Since(start).Round(time.Millisecond))
	if max(1<<62-sent.N, w.store.written.Load()) > int64(limit) {
		w.Errorf("%s: over the limit of %d bytes", what, limit)
	}
}

// roundTrip saves the folder and restores it elsewhere, in bounded memory.
func (w *workspace) roundTrip(limit int) {
	var restored string
	saving := memoryGrowth(func() { w.checkpoint("everything", limit) })
	restoring := memoryGrowth(func() { restored, _ = restore(w, newWriter(w, w.store, "b", w.ref)) })
	w.Logf("the process grew by %d MiB to save and by %d MiB to restore", saving/mib, restoring/mib)
	if max(saving, restoring) > 100*mib {
		w.Error("that is over 100 MiB")
	}
	treetest.List(w, w.root).Expect(w, restored)
}

// fill writes size bytes that do not compress.
func (w *workspace) fill(name string, offset int64, size int) {
	f, err := os.OpenFile(filepath.Join(w.root, name), os.O_WRONLY|os.O_CREATE, 0o644)
	must(w, err)
	var seed [32]byte
	copy(seed[:], fmt.Sprint(offset, size, name))
	_, err = io.CopyN(io.NewOffsetWriter(f, offset), rand.NewChaCha8(seed), int64(size))
	must(w, errors.Join(err, f.Close()))
}

func TestSizeOfBigFiles(t *testing.T) {
	size, w := scaled(8*mib, 1024*mib), newWorkspace(t)
	w.fill("one", 0, size)
	w.fill("two", 0, size)
	w.roundTrip(2*size + mib)

	w.fill("one", 5*mib+12345, mib)
	w.checkpoint("1 MiB overwritten", 4*mib)
	must(t, os.Rename(w.root+"/two", w.root+"/moved"))
	w.checkpoint("a file renamed", mib/2)

	w.writer = newWriter(t, w.store, "c", w.ref)
	want := treetest.List(t, w.root)
	w.root, w.guest = restore(t, w.writer)
	want.Expect(t, w.root)
	w.fill("moved", 12345, mib)
	w.checkpoint("1 MiB overwritten after a restore", 4*mib)
}

func TestSizeOfManyFiles(t *testing.T) {
	count, w := scaled(1000, 20000), newWorkspace(t)
	for i := range count {
		must(t, os.MkdirAll(fmt.Sprint(w.root, "/", i/100), 0o755))
		w.fill(fmt.Sprint(i/100, "/file-", i), 0, 1+i*7%2000)
	}
	w.roundTrip(count * 1200)
	w.fill("7/new", 0, 100)
	w.checkpoint("one file added", mib/4)
	w.checkpoint("nothing changed", 16)
}

// TestSizeOfSingleEdits holds over enough checkpoints for their small packs to be merged.
func TestSizeOfSingleEdits(t *testing.T) {
	store, r := newSpy(), rand.New(rand.NewPCG(1, 1))
	w, items := newWriter(t, store, "a", ""), make([]item, scaled(8000, 20000))
	for i := range items {
		items[i] = regular(fmt.Sprintf("/%05d", i), storetest.Noise(uint64(i), 50))
	}
	commit(t, w, items...)
	var most int64
	for range scaled(18, 200) {
		store.written.Store(0)
		commit(t, w, regular(items[r.IntN(len(items))].Path, storetest.Noise(r.Uint64(), 1+r.IntN(200))))
		most = max(most, store.written.Load())
	}
	if t.Logf("one edit among %d files stored at most %d bytes", len(items), most); most > mib/2 {
		t.Error("that is over 512 KiB")
	}
}

// TestSizeAfterManyCheckpoints leaves a few lasting bytes beside each short-lived file, the worst case for packs.
func TestSizeAfterManyCheckpoints(t *testing.T) {
	store, r := &memstore.Store{}, rand.New(rand.NewPCG(1, 1))
	w, files := newWriter(t, store, "a", ""), map[string][]byte{}
	var ref checkpoint.Ref
	var live int64
	for i := range scaled(300, 1000) {
		var items []item
		for _, change := range []struct {
			path string
			size int
		}{{fmt.Sprint("/a", r.IntN(50)), r.IntN(scaled(20<<10, 400<<10))}, {fmt.Sprint("/b", i%200), 1 + r.IntN(500)}} {
			live += int64(change.size - len(files[change.path]))
			files[change.path] = storetest.Noise(r.Uint64(), change.size)
			items = append(items, regular(change.path, files[change.path]))
		}
		if ref = commit(t, w, items...); store.Size() > 2*live+64<<10 {
			t.Fatalf("checkpoint %d: %d bytes stored for %d live", i, store.Size(), live)
		}
	}
	objects := len(storetest.Names(t, store, ""))
	if t.Logf("%d bytes in %d objects for %d live", store.Size(), objects, live); int64(objects) > 20+live/(100<<10) {
		t.Error("small packs were not merged")
	}
	view := open(t, store, ref)
	for path, data := range files {
		expectFile(t, view, path, data)
	}
}

// memoryGrowth returns the most memory that Go held from the system during f, over what it held before.
func memoryGrowth(f func()) int64 {
	held := func() int64 {
		samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
		metrics.Read(samples)
		return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
	}
	runtime.GC() // once more than FreeOSMemory does, to empty the pools
	debug.FreeOSMemory()
	before := held()
	peak := before
	ctx, stop := context.WithCancel(context.Background())
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			peak = max(peak, held())
		}
	})
	defer stop() // if f fails the test
	f()
	stop()
	sampler.Wait()
	return peak - before
}

// diskStore keeps objects out of the memory that is measured. It cannot list.
type diskStore struct {
	checkpoint.Store
	dir string
}

func (s diskStore) Put(_ context.Context, name string, data []byte) error {
	if len(data) > object.MaxSize {
		return checkpoint.ErrTooLarge
	}
	return os.WriteFile(filepath.Join(s.dir, name), data, 0o600)
}

func (s diskStore) Get(_ context.Context, name string) ([]byte, error) {
	return os.ReadFile(filepath.Join(s.dir, name))
}

func (s diskStore) Delete(_ context.Context, name string) error {
	return os.Remove(filepath.Join(s.dir, name))
}
