package queue

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/rekindle-vm/rekindle/checkpoint/natsstore"
	"github.com/rekindle-vm/rekindle/schemas"
)

// These take the place of a task's id: for the subject of rejected submissions, and for all subjects.
const rejections, everything = schemas.RejectedSubject, ">"

// Log is a stream with a subject for each task: that of events, or that of output.
// A full one refuses messages, so servers trim it before then.
type Log struct {
	// Name is the stream's.
	Name string

	queue    *Queue
	stream   jetstream.Stream
	prefix   string
	arrivals *arrivals
	// fetches lets the followers of one task share a request, and requests bounds those under way.
	fetches  singleflight.Group
	requests *semaphore.Weighted
}

func newLog(q *Queue, stream jetstream.Stream, subject func(id string) string) *Log {
	return &Log{
		Name: stream.CachedInfo().Config.Name, queue: q, stream: stream, prefix: subject(""),
		arrivals: &arrivals{stream: stream, watches: map[string]*watch{}}, requests: semaphore.NewWeighted(32),
	}
}

func (l *Log) subject(id string) string {
	if id == rejections || id == everything {
		return id
	}
	return l.prefix + id
}

// Counts returns how many messages each task has.
func (l *Log) Counts(ctx context.Context) (map[string]uint64, error) {
	subjects, err := natsstore.Subjects(ctx, l.queue.conn, l.Name, everything)
	if err != nil {
		return nil, fmt.Errorf("list subjects of %s: %w", l.Name, err)
	}
	counts := make(map[string]uint64, len(subjects))
	for subject, count := range subjects {
		counts[strings.TrimPrefix(subject, l.prefix)] = count
	}
	return counts, nil
}

// Extent is a run of one task's messages.
type Extent struct {
	// First is the cursor of the oldest.
	First uint64
	// Bytes is about the space that they take up.
	Bytes int64
}

// Measure returns the extent of a task's messages after a cursor.
func (l *Log) Measure(ctx context.Context, id string, after uint64) (e Extent, _ error) {
	first, err := l.fetch(ctx, id, after, 1)
	if err != nil || len(first.messages) == 0 {
		return Extent{}, err
	}
	oldest := first.messages[0]
	if e = (Extent{First: oldest.seq, Bytes: l.cost(id, len(oldest.data))}); first.more == 0 {
		return e, nil
	}
	if from, numbered := oldest.end(); numbered { // so the pieces between need not be read
		newest, err := l.last(ctx, id)
		if to, _ := newest.end(); err != nil || to > from {
			e.Bytes += to - from + int64(first.more)*l.cost(id, 0)
			return e, err
		}
	}
	err = l.walk(ctx, id, oldest.seq, func(msg message) bool {
		e.Bytes += l.cost(id, len(msg.data))
		return true
	})
	return e, err
}

// NoLimit lets [Log.Trim] delete any message.
const NoLimit = math.MaxUint64

// Trim deletes a task's oldest messages until about keep bytes are left, but
// none after the limit, a cursor. It returns how many bytes there were, and are left.
func (l *Log) Trim(ctx context.Context, id string, keep int64, limit uint64) (before, after int64, _ error) {
	held, err := l.Measure(ctx, id, 0)
	if after = held.Bytes; err != nil || after <= keep {
		return held.Bytes, after, err
	}
	var upTo uint64
	err = l.walk(ctx, id, 0, func(msg message) bool {
		if msg.seq > limit {
			return false
		}
		upTo, after = msg.seq, max(after-l.cost(id, len(msg.data)), 0)
		return after > keep
	})
	if err == nil {
		err = l.purge(ctx, id, upTo)
	}
	return held.Bytes, after, err
}

// cost is about the space that a message takes up, with its subject and headers.
func (l *Log) cost(id string, size int) int64 {
	overhead := 110
	if l.Name == schemas.LogsStream {
		overhead = 220
	}
	return int64(size + len(id) + overhead)
}

// end is the offset in a task's output at which a piece ends, if the message says.
func (m message) end() (_ int64, numbered bool) {
	start, err := strconv.ParseInt(m.header.Get(schemas.OffsetHeader), 10, 64)
	if err != nil {
		return 0, false
	}
	return start + int64(len(m.data)), true
}

func (l *Log) last(ctx context.Context, id string) (message, error) {
	if err := l.requests.Acquire(ctx, 1); err != nil {
		return message{}, err
	}
	defer l.requests.Release(1)
	return l.queue.last(ctx, l.Name, l.subject(id))
}

// purge deletes a task's messages up to and including a cursor.
func (l *Log) purge(ctx context.Context, id string, upTo uint64) error {
	if upTo == 0 {
		return nil
	}
	return l.queue.call(ctx, func(ctx context.Context) error {
		if err := l.stream.Purge(ctx, jetstream.WithPurgeSubject(l.subject(id)), jetstream.WithPurgeSequence(upTo+1)); err != nil {
			return fmt.Errorf("purge %s: %w", l.subject(id), err)
		}
		return nil
	})
}
