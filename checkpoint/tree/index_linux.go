package tree

import (
	"iter"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// minSummed is the smallest block whose sum is kept. Sending a smaller one
// again costs less than hashing and remembering it; the receiver drops repeats.
const minSummed = 32 << 10

// node is what a scan remembers of one path. Nodes do not change once a scan
// has returned them, so successive indexes share all that stayed the same.
type node struct {
	name     string
	stamp    stamp
	link     string  // the earlier name of the same file, if there is one
	sums     []Sum   // of its blocks
	children []*node // sorted by name
}

// stamp differs whenever the file has changed: no program can set a ctime.
// The zero stamp matches no file.
type stamp struct {
	inode       uint64
	ctime, size int64
}

func stampOf(st *unix.Stat_t) stamp { return stamp{st.Ino, st.Ctim.Nano(), st.Size} }

// awaitTick returns once a change to the file would give it another stamp. File
// times come from a clock that ticks every few milliseconds, so without this a
// second write within one tick would go unseen.
func (s stamp) awaitTick() error {
	const horizon = 2 * time.Second // further ahead, the clock was set back
	last := s.ctime
	if last%int64(time.Second) == 0 {
		last += int64(time.Second) // the file system may keep whole seconds only
	}
	for {
		var now unix.Timespec
		if err := unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now); err != nil {
			return err
		}
		ahead := time.Duration(last - now.Nano())
		if ahead < 0 || ahead > horizon {
			return nil
		}
		time.Sleep(ahead + time.Millisecond)
	}
}

// common returns the index to assume for a receiver that has either a or b, one
// of which may be nil. Paths on which they differ stay listed without a stamp, so
// that the next scan sends them, or says that they are gone.
func common(a, b *node) *node {
	switch {
	case a == b:
		return a
	case a == nil:
		a = &node{name: b.name}
	case b == nil:
		b = &node{name: a.name}
	}
	n := &node{name: a.name}
	if a.stamp == b.stamp && a.link == b.link {
		n.stamp, n.link = a.stamp, a.link
	}
	inA := make(map[Sum]bool, len(a.sums))
	for _, sum := range a.sums {
		inA[sum] = true
	}
	n.sums = slices.DeleteFunc(slices.Clone(b.sums), func(sum Sum) bool { return !inA[sum] })
	for x, y := range pairs(a.children, b.children) {
		n.children = append(n.children, common(x, y))
	}
	return n
}

// pairs matches two sorted lists by name, with nil for the side that lacks one.
func pairs(a, b []*node) iter.Seq2[*node, *node] {
	return func(yield func(x, y *node) bool) {
		for len(a) > 0 || len(b) > 0 {
			var x, y *node
			switch {
			case len(b) == 0 || len(a) > 0 && a[0].name < b[0].name:
				x, a = a[0], a[1:]
			case len(a) == 0 || b[0].name < a[0].name:
				y, b = b[0], b[1:]
			default:
				x, y, a, b = a[0], b[0], a[1:], b[1:]
			}
			if !yield(x, y) {
				return
			}
		}
	}
}

func (n *node) collectSums(into map[Sum]bool) {
	for _, sum := range n.sums {
		into[sum] = true
	}
	for _, child := range n.children {
		child.collectSums(into)
	}
}
