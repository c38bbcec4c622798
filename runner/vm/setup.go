package vm

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// setUp configures the guest and gives it its files. Only the end of the
// VM interrupts it, so the caller's functions never outlive it.
func (v *VM) setUp() error {
	if err := v.call(context.Background(), v.configure); err != nil {
		return err
	}
	for _, file := range v.config.Files {
		write := func(stream *proto.Stream) error { return v.writeFile(stream, file) }
		if err := v.call(context.Background(), write); err != nil {
			return err
		}
	}
	return nil
}

func (v *VM) configure(stream *proto.Stream) error {
	c := v.config
	err := stream.SendJSON(proto.KindConfigure, proto.Config{
		Time:     time.Now().UTC(),
		Entropy:  []byte(rand.Text() + rand.Text() + rand.Text()),
		Hostname: c.hostname(),
		Memory:   c.Memory,
		Persist:  c.Persist,
		Restore:  c.Restore != nil,
		User:     c.user(),
		Workdir:  c.workdir(),
		Input:    c.Input,
		State:    c.State,
	})
	if err != nil {
		return err
	}
	if c.Restore != nil {
		if err := upload(stream, c.Restore); err != nil {
			return fmt.Errorf("restore files: %w", err)
		}
	}
	return stream.ReceiveDone()
}

func (v *VM) writeFile(stream *proto.Stream, file File) error {
	err := stream.SendJSON(proto.KindWriteFile, proto.File{
		Path: resolve(file.Path, v.config.workdir()), Blob: file.Blob, SkipPersisted: v.config.KeepExisting,
	})
	if err != nil {
		return err
	}
	return uploadIfAsked(stream, func(w io.Writer) error {
		if err := file.copyTo(w); err != nil {
			return fmt.Errorf("send file %q: %w", file.Path, err)
		}
		return nil
	})
}

// uploadIfAsked ends a call in which the guest may answer without the content.
func uploadIfAsked(stream *proto.Stream, produce func(io.Writer) error) error {
	answer, err := stream.Receive()
	if err != nil {
		return err
	}
	if answer.Kind != proto.KindReady {
		return answer.Outcome()
	}
	if err := upload(stream, produce); err != nil {
		return err
	}
	return stream.ReceiveDone()
}

func (f File) copyTo(w io.Writer) error {
	content, err := f.Open()
	if err != nil {
		return err
	}
	_, err = io.Copy(w, content)
	return errors.Join(err, content.Close())
}

// upload sends what produce writes as a byte stream.
func upload(stream *proto.Stream, produce func(io.Writer) error) error {
	w := bufio.NewWriterSize(stream.Writer(proto.KindData), proto.MaxData)
	// The writer remembers a broken stream, even if produce has hidden that error.
	if err := errors.Join(produce(w), w.Flush()); err != nil {
		return err
	}
	return stream.Send(proto.KindEnd, nil)
}
