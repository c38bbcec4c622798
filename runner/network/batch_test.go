package network

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// arrivals notes the size of each write, and when it came.
type arrivals struct {
	start time.Time
	seen  []string
}

func (a *arrivals) Write(p []byte) (int, error) {
	a.seen = append(a.seen, arrival(len(p), time.Since(a.start)))
	return len(p), nil
}

func arrival(size int, after time.Duration) string { return fmt.Sprint(size, " bytes after ", after) }

func TestOnlyAnUnfilledBatchOfADownloadWaits(t *testing.T) {
	for name, test := range map[string]struct {
		writes []int
		want   []string
	}{
		"a streamed piece":     {[]int{minBulk - 1}, []string{arrival(minBulk-1, 0)}},
		"a download's end":     {[]int{minBulk, 1}, []string{arrival(minBulk+1, maxBatchWait)}},
		"a batch that fills":   {[]int{minBulk, largeCopy - minBulk}, []string{arrival(largeCopy, 0)}},
		"one after a full one": {[]int{largeCopy, minBulk}, []string{arrival(largeCopy, 0), arrival(minBulk, maxBatchWait)}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				got := &arrivals{start: time.Now()}
				w := newBatchWriter(got)
				for _, size := range test.writes {
					if _, err := w.Write(make([]byte, size)); err != nil {
						t.Fatal(err)
					}
					synctest.Wait()
				}
				if w.wait(); !slices.Equal(got.seen, test.want) {
					t.Errorf("got %q, want %q", got.seen, test.want)
				}
			})
		})
	}
}
