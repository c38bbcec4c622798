package queue

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

// Registers are small values that change by compare-and-swap, each the last message of a subject.
//
// A key-value bucket would be one more stream, and would let a lagging replica answer a read.
type Registers struct {
	queue          *Queue
	stream, prefix string
}

// Registers keeps values under a prefix of a stream's subjects. The stream should keep one message a subject.
func (q *Queue) Registers(stream, prefix string) Registers { return Registers{q, stream, prefix} }

// Read returns a register's value. Its revision is 0 if it has none.
func (r Registers) Read(ctx context.Context, name string) (value []byte, revision uint64, err error) {
	last, err := r.queue.last(ctx, r.stream, r.prefix+name)
	return last.data, last.seq, err
}

// Swap sets a register and returns its new revision, or returns 0 if it is no longer at the given one.
func (r Registers) Swap(ctx context.Context, name string, revision uint64, value []byte) (next uint64, _ error) {
	err := r.queue.call(ctx, func(ctx context.Context) error {
		ack, err := r.queue.js.Publish(ctx, r.prefix+name, value, jetstream.WithExpectLastSequencePerSubject(revision))
		if err == nil {
			next = ack.Sequence
		}
		return err
	})
	if code := errorCode(err); err != nil && code != jetstream.JSErrCodeStreamWrongLastSequence && code != jetstream.JSErrCodeStreamWrongLastSequenceConstant {
		return 0, fmt.Errorf("write %s: %w", r.prefix+name, err)
	}
	return next, nil
}
