package vm

import (
	"context"
	"io"
	"io/fs"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// The errors of the calls below are the guest's own as a [*proto.Error]. What
// they read is the guest's word, and endless if the guest so wishes.

// Receiver takes what Get reads.
type Receiver interface {
	// Begin comes first, with the path's own entry.
	Begin(proto.Entry) error
	// Write takes a file's content, or a tar.
	io.Writer
	// Entry takes each name in a folder, in order.
	Entry(proto.Entry) error
}

// Get reads a file, lists a folder, or archives either. It follows links.
func (v *VM) Get(ctx context.Context, path string, asTar bool, to Receiver) error {
	return v.call(ctx, func(stream *proto.Stream) error {
		if err := stream.SendJSON(proto.KindGet, proto.Target{Path: []byte(path), Tree: asTar}); err != nil {
			return err
		}
		frame, err := stream.Receive()
		for take := to.Begin; err == nil && frame.Kind == proto.KindEntry; take = to.Entry {
			var entry proto.Entry
			if err := frame.Decode(&entry); err != nil {
				return err
			}
			if err := take(entry); err != nil {
				return err
			}
			frame, err = download(stream, to)
		}
		if err != nil {
			return err
		}
		return frame.Outcome()
	})
}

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
	return v.call(ctx, func(stream *proto.Stream) error {
		if err := stream.SendJSON(proto.KindPut, target); err != nil {
			return err
		}
		return uploadIfAsked(stream, func(w io.Writer) error {
			_, err := io.Copy(w, content)
			return err
		})
	})
}

// Remove deletes a file or an empty folder, or if recursive, any folder.
func (v *VM) Remove(ctx context.Context, path string, recursive bool) error {
	return v.call(ctx, func(stream *proto.Stream) error {
		if err := stream.SendJSON(proto.KindRemove, proto.Target{Path: []byte(path), Tree: recursive}); err != nil {
			return err
		}
		return stream.ReceiveDone()
	})
}
