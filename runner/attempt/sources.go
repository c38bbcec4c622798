package attempt

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner/image"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

func permanentf(format string, args ...any) error {
	return &vm.SetupError{Message: fmt.Sprintf(format, args...)}
}

// openSource serves an entry of files that names a task. Its id may have passed to another task since that was checked.
func (a *Attempt) openSource(ctx context.Context, file schemas.File) (io.ReadCloser, error) {
	source, err := RetryValue(ctx, func() (*ledger.Entry, error) { return a.Host.Backend.Ledger.Get(ctx, file.Task) })
	switch above := a.Claim.Entry.Lineage.Above; {
	case errors.Is(err, ledger.ErrNotFound), err == nil && (source.Owner != a.Spec.Owner || above != nil && !slices.Equal(source.Lineage.Above, above)):
		return nil, permanentf("task %s is gone, and its files with it", file.Task)
	case err != nil:
		return nil, err
	case source.State != schemas.StateSucceeded:
		return nil, permanentf("task %s is %s, and files are taken only from one that has succeeded", source.ID, source.State)
	}
	return pipe(func(w io.Writer) error { return a.CopyFinalFiles(ctx, w, source, file.Path) }), nil
}

// pipe reads what produce writes, and then its error.
func pipe(produce func(io.Writer) error) io.ReadCloser {
	r, w := io.Pipe()
	go func() { w.CloseWithError(produce(w)) }()
	return r
}

// CopyFinalFiles streams a file or a folder that a task has ended with, as a tar that begins with [proto.SavedRecord].
func (a *Attempt) CopyFinalFiles(ctx context.Context, w io.Writer, source *ledger.Entry, name string) error {
	if source.FinalFiles == "" {
		return permanentf("task %s is %s, and has no final files", source.ID, source.State)
	}
	if !path.IsAbs(name) {
		workdir, err := a.workdirOf(ctx, source)
		if err != nil {
			return fmt.Errorf("find the working folder of task %s, which an absolute path would not need: %w", source.ID, err)
		}
		name = path.Join(workdir, name)
	}
	files, err := checkpoint.Open(ctx, retryingStore{Store: a.Host.Backend.Chunks}, source.FinalFiles)
	if err != nil {
		return fmt.Errorf("read the files of task %s: %w", source.ID, err)
	}
	info, err := files.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return permanentf("task %s has saved no %.200q; only what a task wrote is saved, and not under /tmp or /run", source.ID, name)
	case err != nil:
		return err
	case !info.IsDir() && !info.Mode().IsRegular():
		return permanentf("%.200q of task %s is neither a file nor a folder", name, source.ID)
	}
	if err := a.borrow(ctx, source, files.Lenders(name)); err != nil {
		return fmt.Errorf("take the files of task %s: %w", source.ID, err)
	}
	saved := pipe(func(w io.Writer) error { return files.WriteTar(ctx, w, name) })
	defer saved.Close() //nolint:errcheck // It never fails.
	return repack(tar.NewWriter(w), tar.NewReader(saved), info)
}

// repack makes names relative to a folder, and leaves out what means nothing in another VM: owners, devices and pipes.
func repack(out *tar.Writer, in *tar.Reader, top fs.FileInfo) error {
	kind, prefix := "file", ""
	if top.IsDir() {
		kind, prefix = "folder", top.Name()+"/"
	}
	err := out.WriteHeader(&tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{proto.SavedRecord: kind}})
	for err == nil {
		var h *tar.Header
		if h, err = in.Next(); errors.Is(err, io.EOF) {
			return out.Close()
		} else if err != nil {
			return err
		}
		switch h.Typeflag {
		case tar.TypeDir:
			h.Mode |= 0o700 // or a user who is not root could not fill it
		case tar.TypeLink:
			h.Linkname = strings.TrimPrefix(h.Linkname, prefix)
		case tar.TypeFifo, tar.TypeChar, tar.TypeBlock:
			continue
		}
		err = out.WriteHeader(&tar.Header{
			Format: tar.FormatPAX, Typeflag: h.Typeflag, Name: cmp.Or(strings.TrimPrefix(h.Name, prefix), "./"),
			Linkname: h.Linkname, Mode: h.Mode & 0o777, Size: h.Size, ModTime: h.ModTime,
		})
		if err == nil {
			_, err = io.Copy(out, in)
		}
	}
	return err
}

// workdirOf may have to pull the task's image, which alone knows its default.
func (a *Attempt) workdirOf(ctx context.Context, source *ledger.Entry) (string, error) {
	if source.VM.Workdir != "" {
		return source.VM.Workdir, nil
	}
	if own := a.Snapshots.image; own.Digest == source.ImageDigest {
		return vm.DefaultWorkdir(own.Config), nil
	}
	req := image.Request{Owner: a.Spec.Owner, Ref: cmp.Or(source.Source.Ref, source.VM.Image), Digest: source.ImageDigest, OpenBlob: a.openBlob, PublicOnly: source.Lineage.GuestsImage}
	for _, layer := range source.Source.Layers {
		req.Layers = append(req.Layers, image.Layer(layer))
	}
	img, err := a.Host.Images.Get(ctx, req)
	if err != nil {
		return "", err
	}
	defer img.Release()
	return vm.DefaultWorkdir(img.Config), nil
}
