package checkpoint_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/tree"
)

func TestALayerHoldsDeletionsAndRefusesWhatLooksLikeOne(t *testing.T) {
	write := func(limit int64, items ...item) (*bytes.Buffer, error) {
		store, layer := newSpy(), new(bytes.Buffer)
		return layer, open(t, store, commit(t, newWriter(t, store, "a", ""), items...)).WriteLayer(t.Context(), layer, limit)
	}
	replaced := dir("/replaced")
	replaced.Opaque = true
	layer, err := write(3, link(tree.Whiteout, "/deleted", ""), replaced, regular("/replaced/new", []byte("new")),
		dir("/var"), dir("/var/lib"), dir(tree.DockerStore), link(tree.Whiteout, tree.DockerStore+"/gone", ""), regular(tree.DockerStore+"/layer", []byte("large")))
	must(t, err)
	var names []string
	for r := tar.NewReader(layer); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		names = append(names, header.Name)
	}
	if want := []string{"replaced/", "replaced/new", "var/", "var/lib/", "var/lib/docker/", ".wh.deleted", "replaced/.wh..wh..opq"}; !slices.Equal(names, want) {
		t.Errorf("it holds %q", names)
	}

	if _, err := write(3, regular("/.wh.etc", nil)); !errors.Is(err, checkpoint.ErrReservedName) {
		t.Errorf("a file that is named as a deletion gave %v", err)
	}
	if layer, err := write(3, regular("/a", []byte("12")), regular("/b", []byte("34"))); !errors.Is(err, checkpoint.ErrTooLarge) || layer.Len() > 0 {
		t.Errorf("too much gave %v, after %d bytes", err, layer.Len())
	}
}
