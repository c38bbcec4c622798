package rootfs

import (
	"archive/tar"
	"flag"
	"fmt"
	"math/rand/v2"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

var stackCount = flag.Uint64("stacks", 25, "how many generated layer stacks to compare with umoci")

func TestAgainstUmoci(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022)) // it shapes the folders that umoci implies
	for seed := range *stackCount {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			layers := generateStack(t, seed)
			var tars [][]byte
			for _, l := range layers {
				tars = append(tars, imagetest.Tar(t, l...))
			}
			layout := imagetest.Layout(t, imagetest.Build(t, v1.Config{}, tars...))
			unpacked := filepath.Join(t.TempDir(), "rootfs")
			run(t, "", "umoci", "raw", "unpack", "--rootless", "--image", layout, unpacked)
			if diff := cmp.Diff(listFolder(t, unpacked), listDisk(t, flatten(t, layers...))); diff != "" {
				t.Errorf("files (-umoci +ours):\n%s", diff)
			}
		})
	}
}

// A generator draws entries from so few names that they collide all the time.
type generator struct {
	*rand.Rand
	tree *Tree // the state so far, to tell which entries make sense
}

func generateStack(t *testing.T, seed uint64) []layer {
	t.Helper()
	g := generator{rand.New(rand.NewPCG(seed, 0)), New(new(memoryScratch), 1<<20)}
	layers := make([]layer, 2+g.IntN(4))
	for i := range layers {
		g.tree.layer++
		for len(layers[i]) < 14 {
			e := g.entry()
			if !g.sensible(e) {
				continue
			}
			e.Size = int64(len(e.Body))
			check(t, g.tree.applyEntry(&e.Header, strings.NewReader(e.Body)))
			layers[i] = append(layers[i], e)
			t.Logf("layer %d: %c %s %s", i, e.Typeflag, e.Name, e.Linkname+e.Body)
		}
	}
	return layers
}

func (g generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) path() string {
	names := make([]string, 1+g.IntN(3))
	for i := range names {
		names[i] = g.pick("a", "b", "c")
	}
	return path.Join(names...)
}

func (g generator) entry() imagetest.Entry {
	name := g.pick("", "", "./", "/") + g.path()
	switch folder, base := path.Split(name); g.IntN(12) {
	case 0, 1:
		return withMode(0o700|g.Int64N(0o100), dir(name))
	case 2:
		return symlink(name, g.pick("", "/", "../", "../../../")+g.path())
	case 3, 4, 5, 6: // most find no target and are dropped
		return hardLink(name, g.path())
	case 7:
		return file(folder+whiteoutPrefix+base, "")
	case 8:
		return file(name+"/"+opaqueMarker, "")
	default:
		return withMode(0o600|g.Int64N(0o200), file(name, fmt.Sprint(g.Uint32())))
	}
}

// sensible leaves out what umoci refuses: a path through a file or a loop of
// links, and a hard link whose target is missing or gives way to the link itself.
func (g generator) sensible(e imagetest.Entry) bool {
	name, ok := g.realPath(e.Name)
	if !ok || e.Typeflag != tar.TypeLink {
		return ok
	}
	_, errBefore := g.tree.linkTarget(e.Linkname)
	folder, base := split(name)
	if parent, _ := g.tree.findFolder(folder); parent.child(base) != nil {
		replaced := parent.children[base]
		delete(parent.children, base)
		defer func() { parent.children[base] = replaced }()
	}
	_, errAfter := g.tree.linkTarget(e.Linkname)
	return errBefore == nil && errAfter == nil
}

func (g generator) realPath(name string) (string, bool) {
	folder, base := split(name)
	names, err := g.tree.resolve(folder)
	n := g.tree.root
	for _, name := range names {
		if n = n.child(name); n != nil && !n.isFolder() {
			return "", false
		}
	}
	return path.Join(append(names, base)...), err == nil
}
