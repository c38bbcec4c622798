package attempt

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/runner/driver"
)

// storedTemplates remembers the templates that a runner has stored: their digests by their ids, and each one's Reread by its digest.
type storedTemplates struct{ digests, rereads sync.Map }

// pages is [snapshot.Store.Pages], but spares the download of a template that this host has.
func (t *storedTemplates) pages(ctx context.Context, store *snapshot.Store, ref snapshot.Ref) snapshot.Pages {
	template := store.Template(ctx, ref)
	if reread, found := t.rereads.Load(ref.Template); found {
		template = reread.(func(snapshot.Pages) snapshot.Pages)(template)
	}
	return store.Merge(ctx, template, ref.Layers)
}

// store returns a template's digest, once the store has it.
func (t *storedTemplates) store(ctx context.Context, store *snapshot.Store, template *driver.Template) (digest string, err error) {
	// Whoever takes the digest from its channel has the turn, so tasks that began together upload it once.
	fresh := make(chan string, 1)
	fresh <- ""
	found, _ := t.digests.LoadOrStore(template.ID, fresh)
	turn := found.(chan string)
	var known string
	select {
	case known = <-turn:
		defer func() { turn <- known }()
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}

	if known != "" {
		if err := store.KeepTemplate(ctx, known); !errors.Is(err, checkpoint.ErrNotFound) {
			return known, err
		}
	}
	if digest, err = store.PutTemplate(ctx, template.Pages); err != nil {
		return "", fmt.Errorf("store the VM's template: %w", err)
	}
	known = digest
	t.rereads.Store(digest, template.Reread)
	return digest, nil
}
