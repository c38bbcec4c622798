package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/internal/span"
)

// setUp configures the guest and gives it its files, in one round trip. The caller's functions never outlive it.
func (v *VM) setUp(ctx context.Context) error {
	writing, abandon := context.WithCancel(ctx)
	defer abandon()
	var files errgroup.Group
	err := span.Time(ctx, "configure", func() error {
		return v.configure(func() { files.Go(func() error { return v.writeFiles(writing) }) })
	})
	if err != nil {
		abandon()
	}
	defer span.Start(ctx, "files")()
	if err := cmp.Or(err, files.Wait()); err != nil {
		return err
	}
	return v.trustAuthority(context.WithoutCancel(ctx))
}

// configure calls sent once it has only the answer to wait for.
func (v *VM) configure(sent func()) error {
	c := v.config
	request := proto.Config{
		Setup:   c.setup(),
		Refresh: v.freshValues(),
		Restore: c.Restore != nil,
		Input:   c.Input,
		State:   c.State,

		ServesRequests: c.ServesRequests,
		Taken:          c.Taken,
	}
	return v.do(context.Background(), proto.KindConfigure, request, func(call *call) error {
		if c.Restore != nil {
			if err := call.upload(c.Restore); err != nil {
				return fmt.Errorf("restore files: %w", err)
			}
		}
		sent()
		return call.ReceiveDone()
	})
}

func (v *VM) writeFiles(ctx context.Context) error {
	c := v.config
	if len(c.Files) == 0 {
		return nil
	}
	var request []proto.File
	for _, file := range c.Files {
		request = append(request, proto.File{Path: resolve(file.Path, c.workdir()), Blob: file.Blob, SkipPersisted: c.SkipPersisted})
	}
	return v.do(ctx, proto.KindWriteFiles, request, func(call *call) error {
		for _, file := range c.Files {
			if c.SkipPersisted {
				switch answer, err := call.Receive(); {
				case err != nil:
					return err
				case answer.Kind == proto.KindEnd:
					continue
				case answer.Kind != proto.KindReady:
					return answer.Outcome()
				}
			}
			if err := call.upload(func(w io.Writer) error { return file.copyTo(ctx, w) }); err != nil {
				return fmt.Errorf("send file %q: %w", file.Path, err)
			}
		}
		return call.ReceiveDone()
	})
}

func (f InitialFile) copyTo(ctx context.Context, w io.Writer) error {
	content, err := f.Open(ctx)
	if err != nil {
		return err
	}
	_, err = io.Copy(w, content)
	return errors.Join(err, content.Close())
}
