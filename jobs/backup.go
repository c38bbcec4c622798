package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs/archive"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
)

// The kinds of an archive's entries, and their fields.
const (
	messageEntry  = 'm' // stream, subject, header as JSON, data
	ledgerEntry   = 'l' // the words of a [ledger.Write]
	objectEntry   = 'o' // name, data
	manifestEntry = 'z' // a manifest as JSON
)

// manifest is an archive's last entry.
type manifest struct {
	// Time is the moment that the archive shows.
	Time   time.Time `json:"time"`
	Format int       `json:"ledger_format"`
	// Positions are the streams' newest sequences.
	Positions map[string]uint64 `json:"positions"`
}

// backupTerm is how long a backup that has died or stalled goes on deferring deletions.
const backupTerm = time.Minute

// Backup writes an archive of the stores as they were at one moment, which it returns. Daemons may run meanwhile.
func Backup(ctx context.Context, cfg Config, out io.Writer) (_ time.Time, err error) {
	cfg.Streams = queue.Sizing{} // which leaves them as they are
	if err := checkSource(ctx, cfg.withLog()); err != nil {
		return time.Time{}, err
	}
	b, err := Connect(ctx, cfg)
	if err != nil {
		return time.Time{}, err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	w, err := archive.NewWriter(out)
	if err != nil {
		return time.Time{}, err
	}
	c := &copier{Backend: b, archive: w, cursors: map[*queue.Log]uint64{}}
	if err := c.copyStores(ctx); err != nil {
		return time.Time{}, err
	}
	return c.moment.Time, w.Close()
}

func checkSource(ctx context.Context, cfg Config) error {
	s, err := takeSurvey(ctx, cfg)
	switch {
	case err != nil:
		return err
	case s.Identity.ID == "":
		return errors.New("this Redis holds no ledger: check --redis-url")
	case s.Format < ledger.Format: // whose daemons neither keep the journal nor defer deletions
		return errors.New("a backup cannot be taken until every server and runner is upgraded, and the new ones have run for five minutes")
	case s.BackingUp:
		return ledger.ErrBackingUp
	}
	for _, store := range s.stores {
		if !store.usedBy(s.Identity) {
			return fmt.Errorf("%s does not belong with this Redis: give the same --nats-url, --redis-url and --chunks-url as the servers have", store.name)
		}
	}
	return nil
}

// copier takes one backup.
type copier struct {
	*Backend
	archive *archive.Writer
	// cursors say how far each log has been copied.
	cursors map[*queue.Log]uint64

	moment  *ledger.Backup
	renewed time.Time
	// uncopied are the objects still to be copied. It is nil until they have been listed.
	uncopied map[string]bool
}

// copyStores copies the streams before the moment, since nothing defers their deletions. A submission
// that is admitted in between is then in the archive twice, which is like any other redelivery.
func (c *copier) copyStores(ctx context.Context) (err error) {
	write := func(m queue.Message) error { return c.writeMessage(ctx, m) }
	everyMessage := func(_ *queue.Log, m queue.Message) error { return write(m) }
	// The second round catches up with what came during the first, so that little is left.
	for range 2 {
		if err := c.copyLogs(ctx, everyMessage); err != nil {
			return err
		}
	}
	if err := c.Queue.CopySubmissions(ctx, write); err != nil {
		return err
	}
	if c.moment, err = c.Ledger.BeginBackup(ctx, backupTerm); err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		_ = c.moment.End(ctx) // or else it lapses
	}()
	for _, step := range []func(context.Context) error{c.finishLogs, c.listObjects, c.copyLedger, c.copyObjects, c.writeManifest} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *copier) copyLogs(ctx context.Context, visit func(*queue.Log, queue.Message) error) (err error) {
	for _, log := range []*queue.Log{c.Queue.EventLog, c.Queue.OutputLog} {
		if c.cursors[log], err = log.Copy(ctx, c.cursors[log], func(m queue.Message) error { return visit(log, m) }); err != nil {
			return err
		}
	}
	return nil
}

// finishLogs leaves out what happened after the moment: a restored task numbers its events and attempts from there again.
func (c *copier) finishLogs(ctx context.Context) error {
	records := map[string]*ledger.Record{}
	return c.copyLogs(ctx, func(log *queue.Log, m queue.Message) (err error) {
		id := log.TaskOf(m)
		if _, seen := records[id]; !seen {
			records[id], err = c.moment.Record(ctx, id)
		}
		if err != nil || records[id] == nil || !m.KnownTo(records[id]) {
			return err
		}
		return c.writeMessage(ctx, m)
	})
}

func (c *copier) writeMessage(ctx context.Context, m queue.Message) error {
	header, err := json.Marshal(m.Header)
	if err == nil {
		err = c.archive.Write(messageEntry, []byte(m.Stream), []byte(m.Subject), header, m.Data)
	}
	if err != nil || c.moment == nil {
		return err
	}
	return c.keepUp(ctx)
}

func (c *copier) listObjects(ctx context.Context) error {
	names := map[string]bool{}
	for name, err := range listData(ctx, c.Chunks) {
		if err == nil {
			names[name], err = true, c.keepUp(ctx)
		}
		if err != nil {
			return err
		}
	}
	c.uncopied = names
	return nil
}

func (c *copier) copyLedger(ctx context.Context) error {
	return c.moment.Copy(ctx, func(w ledger.Write) error {
		fields := make([][]byte, len(w))
		for i, word := range w {
			fields[i] = []byte(word)
		}
		if err := c.archive.Write(ledgerEntry, fields...); err != nil {
			return err
		}
		return c.keepUp(ctx)
	})
}

func (c *copier) copyObjects(ctx context.Context) error {
	for len(c.uncopied) > 0 {
		if err := c.copySome(ctx, maps.Keys(c.uncopied)); err != nil {
			return err
		}
		if err := c.keepUp(ctx); err != nil {
			return err
		}
	}
	return nil
}

// copySome copies the first few of the named objects that are still to be copied.
func (c *copier) copySome(ctx context.Context, names iter.Seq[string]) error {
	type found struct {
		name string
		data []byte
		gone bool
	}
	var batch []*found
	reading, readCtx := errgroup.WithContext(ctx)
	for name := range names {
		if !c.uncopied[name] {
			continue
		}
		o := &found{name: name}
		delete(c.uncopied, name)
		reading.Go(func() error {
			return throughOutage(readCtx, func() (err error) {
				// A deletion may have been on its way at the moment. The ledger had then let go of the object.
				if o.data, err = c.Chunks.Get(readCtx, name); errors.Is(err, checkpoint.ErrNotFound) {
					o.gone, err = true, nil
				}
				return err
			})
		})
		if batch = append(batch, o); len(batch) == objectsAtOnce {
			break
		}
	}
	err := reading.Wait()
	for _, o := range batch {
		if err == nil && !o.gone {
			err = c.archive.Write(objectEntry, []byte(o.name), o.data)
		}
	}
	return err
}

const objectsAtOnce = 4 * object.Concurrency

// keepUp is called as the backup makes progress, and only then, so one that is stuck lapses. It renews the backup, and
// deletes what has been deferred, after copying it out of turn if need be. So the store holds little more than it would without.
func (c *copier) keepUp(ctx context.Context) error {
	if time.Since(c.renewed) < releaseEvery {
		return nil
	}
	defer func() { c.renewed = time.Now() }()
	var deferred []string
	err := throughOutage(ctx, func() (err error) {
		if deferred, _, err = c.Ledger.Deferred(ctx, batchSize); err != nil {
			return err
		}
		return c.moment.Renew(ctx) // second, to prove that they were not deferred for another backup
	})
	if c.uncopied == nil {
		return err
	}
	for names := range slices.Chunk(deferred, objectsAtOnce) {
		if err == nil {
			err = c.copySome(ctx, slices.Values(names))
		}
	}
	if err != nil {
		return err
	}
	return throughOutage(ctx, func() error { return c.deleteNow(ctx, deferred) })
}

func (c *copier) writeManifest(ctx context.Context) error {
	m := manifest{Time: c.moment.Time, Format: ledger.Format}
	err := throughOutage(ctx, func() (err error) {
		if m.Positions, err = c.Queue.Positions(ctx); err != nil {
			return err
		}
		return c.moment.Renew(ctx) // had it lapsed, an object that was gone might have been needed
	})
	if err != nil {
		return err
	}
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return c.archive.Write(manifestEntry, data)
}

// throughOutage repeats a call for as long as a failover takes.
func throughOutage(ctx context.Context, call func() error) error {
	pace := backoff.NewExponentialBackOff(backoff.WithMaxInterval(2*time.Second), backoff.WithMaxElapsedTime(backupTerm/2))
	return backoff.Retry(func() error {
		err := call()
		if errors.Is(err, ledger.ErrBackupLapsed) || errors.Is(err, checkpoint.ErrFull) {
			return backoff.Permanent(err)
		}
		return err
	}, backoff.WithContext(pace, ctx))
}
