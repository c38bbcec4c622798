package vm

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/internal/secrets"
)

// FileInfo is an [fs.FileInfo], as the guest gives it.
type FileInfo struct{ entry proto.Entry }

// Name implements [fs.FileInfo]. It need not be UTF-8.
func (f FileInfo) Name() string { return string(f.entry.Name) }

// Size implements [fs.FileInfo].
func (f FileInfo) Size() int64 { return f.entry.Size }

// Mode implements [fs.FileInfo].
func (f FileInfo) Mode() fs.FileMode { return f.entry.Mode }

// ModTime implements [fs.FileInfo].
func (f FileInfo) ModTime() time.Time { return time.Unix(0, f.entry.Modified) }

// IsDir implements [fs.FileInfo].
func (f FileInfo) IsDir() bool { return f.entry.Mode.IsDir() }

// Sys implements [fs.FileInfo].
func (FileInfo) Sys() any { return nil }

// Target is where a symbolic link points.
func (f FileInfo) Target() string { return string(f.entry.Link) }

// Masked returns f with secrets hidden in its name and its target.
func (f FileInfo) Masked(mask secrets.Mask) FileInfo {
	f.entry.Name, f.entry.Link = mask.Bytes(f.entry.Name), mask.Bytes(f.entry.Link)
	return f
}

// File is a file, a folder or a tar that is being read. What it gives is untrusted
// and unbounded.
type File struct {
	// Info is as of the opening. A file may change while it is read.
	Info FileInfo
	call *call
}

// Open opens a file to read, or a folder to list. It follows links. The context bounds all reading.
func (v *VM) Open(ctx context.Context, path string) (*File, error) {
	return v.get(ctx, proto.Target{Path: []byte(path)})
}

// OpenTar is Open for a tar of a file, or of a folder with all below it.
func (v *VM) OpenTar(ctx context.Context, path string) (*File, error) {
	return v.get(ctx, proto.Target{Path: []byte(path), Tree: true})
}

func (v *VM) get(ctx context.Context, target proto.Target) (*File, error) {
	c, err := v.openInSlot(ctx, proto.KindGet, target)
	if err != nil {
		return nil, err
	}
	f := &File{call: c}
	var found bool
	if f.Info, found, err = f.nextEntry(); !found {
		return nil, c.finish(cmp.Or(err, proto.Violationf("a file came without its entry")))
	}
	return f, nil
}

func (f *File) nextEntry() (info FileInfo, found bool, _ error) {
	frame, err := f.call.Receive()
	if err != nil {
		return info, false, err
	}
	if frame.Kind != proto.KindEntry {
		return info, false, frame.Outcome()
	}
	err = frame.Decode(&info.entry)
	return info, err == nil, err
}

// Read reads a file's content, or a tar.
func (f *File) Read(p []byte) (int, error) {
	n, err := f.call.Read(p)
	if errors.Is(err, io.EOF) {
		return n, cmp.Or(f.call.explain(f.call.last.Outcome()), io.EOF)
	}
	return n, f.call.explain(err)
}

// Entries lists a folder in the order of the names. An error is the last thing that it yields.
func (f *File) Entries() iter.Seq2[FileInfo, error] {
	return func(yield func(FileInfo, error) bool) {
		for {
			info, found, err := f.nextEntry()
			if err != nil {
				yield(info, f.call.explain(err))
			}
			if !found || !yield(info, nil) {
				return
			}
		}
	}
}

// Close ends the reading. It never fails, and can be repeated.
func (f *File) Close() error { return f.call.Close() }

// PutFile replaces a file in one step, and makes the folders above it. A nil
// mode keeps the file's own.
func (v *VM) PutFile(ctx context.Context, path string, mode *fs.FileMode, content io.Reader) error {
	return v.put(ctx, proto.Target{Path: []byte(path), Mode: mode}, content)
}

// PutFolder unpacks a tar into a folder.
func (v *VM) PutFolder(ctx context.Context, path string, archive io.Reader) error {
	return v.put(ctx, proto.Target{Path: []byte(path), Tree: true}, archive)
}

func (v *VM) put(ctx context.Context, target proto.Target, content io.Reader) error {
	c, err := v.openInSlot(ctx, proto.KindPut, target)
	if err != nil {
		return err
	}
	return c.finish(c.uploadIfAsked(func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	}))
}

// Remove deletes a file or an empty folder, or if recursive, any folder.
func (v *VM) Remove(ctx context.Context, path string, recursive bool) error {
	return v.change(ctx, proto.KindRemove, proto.Target{Path: []byte(path), Tree: recursive})
}

// change makes a call that has no content, and that is not safe to repeat.
func (v *VM) change(ctx context.Context, kind proto.Kind, request any) error {
	c, err := v.openInSlot(ctx, kind, request)
	if err != nil {
		return err
	}
	return c.finish(c.ReceiveDone())
}
