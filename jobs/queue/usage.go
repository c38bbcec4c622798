package queue

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Usage is how full a stream is.
type Usage struct {
	Stream              string
	UsedBytes, MaxBytes int64
}

// Usage measures each of Rekindle's streams, that of checkpoints too.
func (q *Queue) Usage(ctx context.Context) (usage []Usage, err error) {
	err = q.call(ctx, func(ctx context.Context) error {
		streams := q.js.ListStreams(ctx, jetstream.WithStreamListSubject("rekindle.>"))
		for info := range streams.Info() {
			usage = append(usage, Usage{Stream: info.Config.Name, UsedBytes: int64(info.State.Bytes), MaxBytes: info.Config.MaxBytes})
		}
		return streams.Err()
	})
	return usage, err
}

// Measure returns what one stream holds, and what it can hold. Zero or less is no limit.
func (q *Queue) Measure(ctx context.Context, stream string) (used, size int64, _ error) {
	info, err := q.info(ctx, stream)
	if err != nil {
		return 0, 0, fmt.Errorf("reach stream %s: %w", stream, err)
	}
	return int64(info.State.Bytes), info.Config.MaxBytes, nil
}

// MeasureWork is Measure for the stream of unfinished tasks.
func (q *Queue) MeasureWork(ctx context.Context) (used, size int64, _ error) {
	return q.Measure(ctx, workStream)
}

// Connected returns an error while NATS is known to be unreachable.
func (q *Queue) Connected() error {
	if !q.conn.IsConnected() {
		return nats.ErrDisconnected
	}
	return nil
}
