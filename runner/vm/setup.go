package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/checkpoint/tree"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/internal/span"
)

// beginSetUp configures the guest and gives it its files, in one round trip. The caller's functions never outlive wait.
func (v *VM) beginSetUp(ctx context.Context) (wait func() error) {
	ctx, abandon := context.WithCancel(ctx)
	var configured, written errgroup.Group
	configured.Go(func() error {
		err := v.configure(ctx, func() {
			written.Go(func() error { return v.writeFiles(ctx, append(v.config.files(), v.config.bundle()...)) })
		})
		if err != nil {
			abandon()
		}
		return err
	})
	return func() error {
		defer abandon()
		return cmp.Or(span.Time(ctx, "configure", configured.Wait), span.Time(ctx, "files", written.Wait))
	}
}

// configure calls sent once it has only the answer to wait for.
func (v *VM) configure(ctx context.Context, sent func()) error {
	c := v.config
	request := proto.Config{
		Setup:   c.setup(),
		Refresh: v.freshValues(),
		Input:   c.Input,
		State:   c.State,

		ServesRequests: c.ServesRequests,
		Taken:          c.Taken,
	}
	return v.do(ctx, proto.KindConfigure, request, func(call *call) error {
		if c.Restore != nil {
			if err := call.upload(func(w io.Writer) error { return c.Restore(ctx, w) }); err != nil {
				return fmt.Errorf("restore files: %w", err)
			}
		}
		sent()
		return call.ReceiveDone()
	})
}

// upload is a file for the guest to write, with its content.
type upload struct {
	proto.File
	open func(context.Context) (io.ReadCloser, error)
}

func (c Config) files() (uploads []upload) {
	persisted := tree.Options{Include: c.Persist, Exclude: proto.Volatile} // but for links, which only the guest sees
	for _, file := range c.Files {
		request := proto.File{Path: resolve(file.Path, c.workdir()), Blob: file.Blob, SkipPersisted: c.SkipPersisted}
		request.Withheld = file.Blob && c.SkipPersisted && persisted.Covers(request.Path) // it may be large
		uploads = append(uploads, upload{request, file.Open})
	}
	return uploads
}

// writeFiles takes another round trip only if a link has led a withheld file out of the checkpoint.
func (v *VM) writeFiles(ctx context.Context, files []upload) (err error) {
	for len(files) > 0 && err == nil {
		var request []proto.File
		for _, file := range files {
			request = append(request, file.File)
		}
		err = v.do(ctx, proto.KindWriteFiles, request, func(call *call) (err error) {
			if err = sendContents(ctx, call, files); err == nil {
				files, err = receiveUnwritten(call, files)
			}
			return err
		})
	}
	return err
}

func sendContents(ctx context.Context, call *call, files []upload) error {
	for _, file := range files {
		if file.Withheld {
			continue
		}
		err := call.upload(func(w io.Writer) error { return file.copyTo(ctx, w) })
		if gone, ok := errors.AsType[*SetupError](err); ok && file.SkipPersisted {
			err = call.SendDone(proto.Permanentf("%v", gone)) // which matters only if no checkpoint covers the file
		}
		if err != nil {
			return fmt.Errorf("send file %q: %w", file.Path, err)
		}
	}
	return nil
}

// receiveUnwritten returns the files from the first on that the guest lacked. None that it lacked is withheld any more.
func receiveUnwritten(call *call, files []upload) (unwritten []upload, _ error) {
	for i := range files {
		if !files[i].Withheld {
			continue
		}
		switch answer, err := call.Receive(); {
		case err != nil:
			return nil, err
		case answer.Kind == proto.KindReady:
			if files[i].Withheld = false; unwritten == nil {
				unwritten = files[i:]
			}
		case answer.Kind != proto.KindEnd:
			return nil, cmp.Or(answer.Outcome(), answer.Unexpected())
		}
	}
	return unwritten, call.ReceiveDone()
}

func (f upload) copyTo(ctx context.Context, w io.Writer) error {
	content, err := f.open(ctx)
	if err != nil {
		return err
	}
	_, err = io.Copy(w, content)
	return errors.Join(err, content.Close())
}
