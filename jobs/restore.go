package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/checkpoint/natsstore"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs/archive"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Archive is a backup that has been read through, and found whole.
type Archive struct {
	file     *io.SectionReader
	manifest manifest
	// sizes are what it would take up in each stream, that of chunks too.
	sizes map[string]int64
}

// batch is some of an archive's entries.
type batch struct {
	writes   []ledger.Write
	messages []queue.Message
	objects  []storedObject
	manifest manifest
}

type storedObject struct {
	name string
	data []byte
}

func (b *batch) add(e archive.Entry) error {
	switch f := e.Fields; {
	case e.Kind == ledgerEntry:
		w := make(ledger.Write, len(f))
		for i, word := range f {
			w[i] = string(word)
		}
		b.writes = append(b.writes, w)
		return w.Check()
	case e.Kind == messageEntry && len(f) == 4 && slices.Contains(queue.Streams, string(f[0])):
		m := queue.Message{Stream: string(f[0]), Subject: string(f[1]), Data: f[3]}
		err := json.Unmarshal(f[2], &m.Header)
		b.messages = append(b.messages, m)
		return err
	case e.Kind == objectEntry && len(f) == 2:
		b.objects = append(b.objects, storedObject{string(f[0]), f[1]})
		return object.CheckName(string(f[0]))
	case e.Kind == manifestEntry && len(f) == 1:
		return json.Unmarshal(f[0], &b.manifest)
	}
	return errors.New("an entry is of no known kind")
}

// readBatches visits an archive's entries, a few megabytes at a time.
func readBatches(ctx context.Context, file *io.SectionReader, visit func(batch) error) error {
	const maxEntries, maxBytes = 1000, 8 << 20
	var b batch
	var entries, bytes int
	err := archive.Read(file, func(e archive.Entry) error {
		if err := b.add(e); err != nil {
			return fmt.Errorf("%w: %w", archive.ErrDamaged, err)
		}
		for _, field := range e.Fields {
			bytes += len(field)
		}
		if entries++; entries < maxEntries && bytes < maxBytes {
			return ctx.Err()
		}
		full := b
		b, entries, bytes = batch{}, 0, 0
		return visit(full)
	})
	if err != nil {
		return err
	}
	return visit(b)
}

// CheckArchive reads all of a backup. It touches no store.
func CheckArchive(ctx context.Context, file *io.SectionReader) (*Archive, error) {
	a := &Archive{file: file, sizes: map[string]int64{}}
	err := readBatches(ctx, file, func(b batch) error {
		for _, m := range b.messages {
			a.sizes[m.Stream] += m.Size()
		}
		for _, o := range b.objects {
			a.sizes[natsstore.Stream] += objectSize(o.name, o.data)
		}
		if b.manifest.Format > 0 {
			a.manifest = b.manifest
		}
		return nil
	})
	switch {
	case err != nil:
		return nil, err
	case a.manifest.Format == 0:
		return nil, fmt.Errorf("%w: it has no manifest", archive.ErrDamaged)
	case a.manifest.Format > ledger.Format:
		return nil, errors.New("the archive is from a later release of Rekindle: upgrade this one")
	}
	return a, nil
}

// Time is the moment that the archive shows.
func (a *Archive) Time() time.Time { return a.manifest.Time }

// Restored describes stores that have been restored.
type Restored struct {
	// Unfinished counts the tasks that will go on.
	Unfinished int
	// Locked counts the secrets that none of the given keys opens.
	Locked int
}

// Restore fills stores that hold nothing, or only what an unfinished restore has left. No daemon may be using them.
func (a *Archive) Restore(ctx context.Context, cfg Config) (r Restored, err error) {
	if err := checkTarget(ctx, cfg.withLog()); err != nil {
		return r, err
	}
	cfg.restoring = true
	b, err := Connect(ctx, cfg)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	if err := a.checkRoom(ctx, b); err != nil {
		return r, err
	}
	// Its heartbeats keep a second restore from taking this one for dead.
	beating, stop := context.WithCancel(ctx)
	var heart errgroup.Group
	heart.Go(func() error {
		return b.every(beating, reconcileEvery/2, "reach the ledger", func(ctx context.Context) error {
			_, err := b.Ledger.MarkReachable(ctx, 0)
			return err
		})
	})
	r, err = a.fill(ctx, b)
	if stop(); err != nil {
		err = fmt.Errorf("%w; no daemon will start on these stores until the restore has been run again", err)
	}
	return r, errors.Join(err, heart.Wait())
}

// quietPeriod is how long no server is heard before all count as stopped.
const quietPeriod = 3 * reconcileEvery

func checkTarget(ctx context.Context, cfg Config) error {
	s, err := takeSurvey(ctx, cfg)
	if err != nil {
		return err
	} else if s.Records > 0 && !s.Restoring {
		return fmt.Errorf("this Redis is not empty: it holds %d tasks, sandboxes or other records, and a restore overwrites nothing", s.Records)
	}
	for _, store := range s.stores {
		if store.usedByOthers(s.Identity) || store.hasData && (!s.Restoring || !store.usedBy(s.Identity)) {
			return fmt.Errorf("%s is not empty: Rekindle has used it before, and a restore overwrites nothing", store.name)
		}
	}
	if s.Silence < quietPeriod {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(quietPeriod - s.Silence + 10*time.Millisecond):
		}
		if s, err = takeSurvey(ctx, cfg); err != nil {
			return err
		}
	}
	if s.Silence < quietPeriod || s.Runners > 0 {
		return errors.New("a server, a runner or another restore is using these stores: stop it first")
	}
	return nil
}

func (a *Archive) checkRoom(ctx context.Context, b *Backend) error {
	for stream, needed := range a.sizes {
		var size int64
		var err error
		remedy := "raise --storage"
		if b.bucket != nil && stream == natsstore.Stream {
			stream, size, remedy = b.bucket.String(), b.bucket.Size(), "raise the size in --chunks-url"
		} else if _, size, err = b.Queue.Measure(ctx, stream); err != nil {
			return err
		}
		if size > 0 && needed > size {
			return fmt.Errorf("the archive needs %s in %s, which can hold %s: %s", schemas.Size(needed), stream, schemas.Size(size), remedy)
		}
	}
	return nil
}

func (a *Archive) fill(ctx context.Context, b *Backend) (r Restored, err error) {
	if err := b.Ledger.BeginRestore(ctx); err != nil {
		return r, err
	}
	if err := errors.Join(b.Queue.Reset(ctx, a.manifest.Positions), b.deleteAllObjects(ctx)); err != nil {
		return r, err
	}
	age := time.Since(a.Time())
	if err := readBatches(ctx, a.file, func(entries batch) error { return b.restoreBatch(ctx, entries, age) }); err != nil {
		return r, err
	}
	if r.Unfinished, err = b.requeueAll(ctx); err != nil {
		return r, err
	}
	if r.Locked, err = b.countLockedSecrets(ctx); err != nil {
		return r, err
	}
	return r, b.Ledger.EndRestore(ctx)
}

func (b *Backend) deleteAllObjects(ctx context.Context) error {
	var names []string
	for name, err := range listData(ctx, b.Chunks) {
		if names = append(names, name); err != nil {
			return err
		}
	}
	return object.Delete(ctx, b.Chunks, names)
}

func (b *Backend) restoreBatch(ctx context.Context, entries batch, age time.Duration) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(objectsAtOnce)
	g.Go(func() error { return b.Queue.Restore(ctx, entries.messages) })
	if len(entries.writes) > 0 {
		g.Go(func() error { return b.Ledger.Restore(ctx, entries.writes, age) })
	}
	for _, o := range entries.objects {
		g.Go(func() error { return throughOutage(ctx, func() error { return b.Chunks.Put(ctx, o.name, o.data) }) })
	}
	return g.Wait()
}

// requeueAll gives each unfinished task its message. Those that had begun come first, and then the oldest.
func (b *Backend) requeueAll(ctx context.Context) (count int, _ error) {
	for _, state := range []schemas.State{schemas.StateRunning, schemas.StateRetrying, schemas.StateWaiting, schemas.StateQueued} {
		err := b.eachPage(ctx, Filter{State: state}, func(tasks []*ledger.Entry) error {
			count += len(tasks)
			return b.requeuePage(ctx, tasks)
		})
		if err != nil {
			return count, err
		}
	}
	return count, nil
}

func (b *Backend) requeuePage(ctx context.Context, tasks []*ledger.Entry) error {
	var offered []*ledger.Entry
	var holding errgroup.Group
	for _, t := range tasks {
		switch held, err := b.Ledger.AwaitsTurn(ctx, &t.Record); {
		case err != nil:
			return errors.Join(err, holding.Wait())
		case held:
			holding.Go(func() error { return b.Queue.Hold(ctx, queue.WorkOf(t), queue.Turn{}) })
		default:
			offered = append(offered, t)
		}
	}
	return errors.Join(b.Queue.OfferAll(ctx, offered), holding.Wait())
}

func (b *Backend) countLockedSecrets(ctx context.Context) (count int, _ error) {
	err := b.eachPage(ctx, Filter{Kind: ledger.Secrets}, func(secrets []*ledger.Entry) error {
		for _, s := range secrets {
			if _, err := b.keys.open(&s.Record); err != nil {
				count++
			}
		}
		return nil
	})
	return count, err
}

// eachPage visits all that a filter selects, oldest first.
func (b *Backend) eachPage(ctx context.Context, f Filter, visit func([]*ledger.Entry) error) error {
	for f.Limit, f.OldestFirst = batchSize, true; ; {
		page, next, err := b.Ledger.List(ctx, f)
		if err == nil {
			err = visit(page)
		}
		if f.Cursor = next; next == "" || err != nil {
			return err
		}
	}
}
