package checkpoint_test

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/internal/storetest"
	"github.com/rekindle-vm/rekindle/checkpoint/internal/treetest"
)

// TestLiveScans stages scans of a folder that is being edited. They must leave
// the last commit whole, and a scan at rest must put right whatever they tore.
func TestLiveScans(t *testing.T) {
	t.Parallel()
	h := &history{T: t, rand: rand.New(rand.NewPCG(1, 0)), store: newSpy(), want: treetest.Listing{}}
	h.crash()
	for round := range scaled(8, 400) {
		h.editUnderLiveScans()
		if round%4 == 3 {
			h.crash()
			continue
		}
		var changes bytes.Buffer
		must(t, h.guest.Scan(&changes))
		draft := save(t, h.writer, &changes)
		h.ref, h.want = draft.Ref, treetest.List(t, h.root)
		must(t, draft.Committed(t.Context()))
		h.guest.AckScan()

		left := storetest.Names(t, h.store, "")
		sweep(t, h.store, "", h.ref)
		expectObjects(t, h.store, left) // what was only staged has gone already
		if round%4 == 1 {
			h.crash()
		}
	}
}

func (h *history) editUnderLiveScans() {
	for range 4 {
		var changes bytes.Buffer
		editing, scanned := make(chan struct{}), make(chan error)
		go func() {
			for {
				changes.Reset()
				_, err := h.guest.ScanLive(&changes, time.Now())
				select {
				case <-editing:
				default:
					if err == nil {
						continue
					}
				}
				scanned <- err
				return
			}
		}()
		treetest.Edit(h, h.rand, h.root, 10)
		close(editing)
		must(h, <-scanned)
		must(h, save(h, h.writer, &changes).Stage(h.Context()))
		h.guest.AckScan()
	}
}
