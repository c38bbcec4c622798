package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/rekindle-vm/rekindle/checkpoint/tree"
)

// In an OCI layer, a file with one of these names deletes what the layers below have.
const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = whiteoutPrefix + ".wh..opq"
)

// ErrReservedName is the error of writing a file that a layer would take for a deletion.
var ErrReservedName = errors.New("no name can begin with " + whiteoutPrefix + " in an image")

// WriteLayer writes all files as an uncompressed OCI layer. Over the image that they
// were saved on, it gives the same files. It refuses more than limit bytes of them.
//
// It leaves out the contents of [tree.ContainerStores], whose own deletions a layer cannot hold.
func (v *View) WriteLayer(ctx context.Context, w io.Writer, limit int64) error {
	files := slices.DeleteFunc(slices.Clone(v.files), func(f *file) bool { return tree.InContainerStore(f.Path) })
	var deletions []member
	marker := &file{Entry: &tree.Entry{Kind: tree.File}}
	for _, f := range files {
		switch dir, name := tree.Split(f.Path); {
		case strings.HasPrefix(name, whiteoutPrefix):
			return fmt.Errorf("%.200q: %w", f.Path, ErrReservedName)
		case f.Size > limit:
			return fmt.Errorf("the files are %w for an image, with their holes filled in", ErrTooLarge)
		case f.Kind == tree.Whiteout:
			deletions = append(deletions, member{name: path.Join(".", dir, whiteoutPrefix+name), inode: marker})
		case f.Opaque:
			deletions = append(deletions, member{name: path.Join(".", f.Path, opaqueMarker), inode: marker})
		}
		limit -= f.Size
	}
	members, bodies := v.membersAmong(files, rootFolder, "")
	return v.writeMembers(ctx, w, append(members, deletions...), bodies)
}
