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
// The first is rewritten only once as much has been added to it, which bounds both the
// storage and the rewriting at about twice what is needed.
func (r Ref) layersToKeep() int {
	switch {
	case len(r.Layers) > 1 && sizeOf(r.Layers[1:]) > max(r.Layers[0].Bytes, minWaste):
		return 0
	case len(r.Layers) >= maxLayers:
		return 1
	}
	return len(r.Layers)
}

// NeedsCompaction reports whether the chain has grown too long or too large.
func (r Ref) NeedsCompaction() bool { return r.layersToKeep() < len(r.Layers) }
