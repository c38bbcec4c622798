package queue

import (
	"context"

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
