package runner

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/tree"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/runner/internal/secrets"
)

const (
	// maskedPageSize keeps a page within one NATS message, even if masking triples it.
	maskedPageSize = 256 << 10
	// maxMaskedReads bounds the lists of files that are in memory at once.
	maxMaskedReads = 4
)

// serveMaskedReads reads tasks' saved files for servers, which know no secret's value.
func (r *Runner) serveMaskedReads() (stop func() error, err error) {
	slots := make(chan struct{}, maxMaskedReads)
	return r.backend.Queue.OnMaskedRead(r.cfg.Name, func(ctx context.Context, read queue.MaskedRead) (queue.MaskedPage, error) {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
			return r.readMasked(ctx, read)
		case <-ctx.Done():
			return queue.MaskedPage{}, ctx.Err()
		}
	})
}

func (r *Runner) readMasked(ctx context.Context, read queue.MaskedRead) (page queue.MaskedPage, _ error) {
	task, err := r.backend.Ledger.Get(ctx, read.Task)
	if err != nil {
		return page, err
	}
	values, _, err := r.host.LoadSecrets(ctx, task.VM.Owner, task.VM.Secrets)
	if err != nil {
		return page, err
	}
	files, err := jobs.NewService(r.backend).Files(ctx, read.Task)
	if err != nil {
		return page, err
	}
	if files.Ref() != read.Files {
		return page, errors.New("a newer checkpoint has replaced these files")
	}
	content, err := openSaved(ctx, files, string(read.Path))
	if err != nil {
		return page, err
	}
	if _, err := content.Seek(read.Offset, io.SeekStart); err != nil {
		return page, err
	}
	data, used, err := secrets.NewMask(values).Page(content, maskedPageSize)
	page = queue.MaskedPage{Data: data, Next: read.Offset + used, Last: errors.Is(err, io.EOF)}
	if page.Last {
		err = nil
	}
	return page, err
}

// openSaved reads a file, or a folder as [queue.MaskedRead] says.
func openSaved(ctx context.Context, files *checkpoint.View, name string) (io.ReadSeeker, error) {
	entries, err := files.ReadDir(name)
	if errors.Is(err, checkpoint.ErrNotFolder) {
		return files.Open(ctx, name)
	} else if err != nil {
		return nil, err
	}
	var names bytes.Buffer
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return nil, err
		}
		saved, _ := info.Sys().(tree.Entry)
		names.WriteString(info.Name() + "\x00" + saved.Target + "\x00")
	}
	return bytes.NewReader(names.Bytes()), nil
}
