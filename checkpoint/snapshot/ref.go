package snapshot

import (
	"slices"
	"strconv"

	"github.com/rekindle-vm/rekindle/checkpoint"
)

// Ref names a stored snapshot. The zero Ref has none.
type Ref struct {
	// Template is the digest of the blob that lies under the layers, if one does.
	Template string `json:"template,omitempty"`
	Head     Stream `json:"head"`
	// Layers are oldest first.
	Layers []Stream `json:"layers"`
}

// Stream is a series of objects.
type Stream struct {
	// Name, with a hyphen and a number from zero, names an object within the scope.
	Name    string `json:"name"`
	Objects int    `json:"objects"`
	// Bytes is their size, compressed.
	Bytes int64 `json:"bytes"`
	// Pages is how many a layer holds, those of zeros included.
	Pages int64 `json:"pages,omitempty"`
}

func (s Stream) object(scope checkpoint.Scope, i int) string {
	return scope.Prefix() + s.Name + "-" + strconv.Itoa(i)
}

func (r Ref) streams() []Stream { return append([]Stream{r.Head}, r.Layers...) }

// Bytes is what the snapshot takes up in the store, without its template.
func (r Ref) Bytes() int64 { return sizeOf(r.streams()) }

// Increment is what the newest layer and the head take up.
func (r Ref) Increment() int64 { return r.Head.Bytes + r.Layers[len(r.Layers)-1].Bytes }

func sizeOf(streams []Stream) (bytes int64) {
	for _, s := range streams {
		bytes += s.Bytes
	}
	return bytes
}

// ObjectsBeyond names the objects of r that other does not need.
func (r Ref) ObjectsBeyond(other Ref, scope checkpoint.Scope) (names []string) {
	for _, s := range r.streams() {
		if !slices.Contains(other.streams(), s) {
			for i := range s.Objects {
				names = append(names, s.object(scope, i))
			}
		}
	}
	return names
}

// Objects names all objects of r, without its template's.
func (r Ref) Objects(scope checkpoint.Scope) []string { return r.ObjectsBeyond(Ref{}, scope) }

const (
	// maxLayers bounds the streams that a restore reads at once.
	maxLayers = 10
	// minWaste is how much of a chain may be outdated, however small the VM is.
	minWaste = 16 << 20
)

// layersToKeep is how many of the oldest layers stay as they are when the chain is shortened.
// The largest, which forks may share, is rewritten only once the others hold as much. That
// bounds both the storage and the rewriting at about twice what is needed.
func (r Ref) layersToKeep() int {
	largest := 0
	for i, layer := range r.Layers {
		if layer.Bytes > r.Layers[largest].Bytes {
			largest = i
		}
	}
	switch {
	case len(r.Layers) > 1 && sizeOf(r.Layers)-r.Layers[largest].Bytes > max(r.Layers[largest].Bytes, minWaste):
		return 0
	case len(r.Layers) < maxLayers:
		return len(r.Layers)
	case largest < maxLayers-2:
		return largest + 1
	}
	return 0
}

// Over returns the layers that r has added to an earlier snapshot, and how many pages they hold.
// It reports false if r does not build on that one.
func (r Ref) Over(earlier Ref) (added Ref, pages int64, ok bool) {
	n := len(earlier.Layers)
	if r.Template != earlier.Template || len(r.Layers) < n || !slices.Equal(r.Layers[:n], earlier.Layers) {
		return Ref{}, 0, false
	}
	for _, layer := range r.Layers[n:] {
		pages += layer.Pages
	}
	return Ref{Layers: append([]Stream(nil), r.Layers[n:]...)}, pages, true
}

// NeedsCompaction reports whether the chain has grown too long or too large.
func (r Ref) NeedsCompaction() bool { return r.layersToKeep() < len(r.Layers) }
