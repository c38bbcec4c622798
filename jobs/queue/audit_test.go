package queue

import (
	"context"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

// heldMessages is a stream with messages at these sequences. Only a race inside
// a cluster leaves a consumer without records, so a test cannot make a real one.
type heldMessages struct {
	jetstream.Stream
	seqs []uint64
}

func (s heldMessages) GetMsg(_ context.Context, from uint64, _ ...jetstream.GetMsgOpt) (*jetstream.RawStreamMsg, error) {
	for _, seq := range s.seqs {
		if seq >= from {
			return &jetstream.RawStreamMsg{Sequence: seq}, nil
		}
	}
	return nil, jetstream.ErrMsgNotFound
}

func TestAConsumerThatRecordsNoDeliveriesIsRewound(t *testing.T) {
	const unrecorded = "it has delivered message 949 without a record"
	at := func(delivered uint64, unacknowledged int, waiting uint64) *jetstream.ConsumerInfo {
		return &jetstream.ConsumerInfo{Delivered: jetstream.SequenceInfo{Stream: delivered}, NumAckPending: unacknowledged, NumPending: waiting}
	}
	for name, test := range map[string]struct {
		seqs          []uint64
		first, second *jetstream.ConsumerInfo
		want          string
	}{
		"with nothing running":    {[]uint64{949, 950}, at(948, 0, 0), at(948, 0, 0), unrecorded},
		"behind a running task":   {[]uint64{900, 949}, at(948, 1, 0), at(948, 1, 0), unrecorded},
		"but not if work waits":   {[]uint64{949, 950}, at(948, 0, 2), at(948, 0, 2), ""},
		"nor if it has just come": {[]uint64{949}, at(948, 0, 0), at(949, 1, 0), ""},
	} {
		stream := heldMessages{seqs: test.seqs}
		before, err := consumerState{}.updated(t.Context(), stream, test.first)
		if err != nil {
			t.Fatal(err)
		}
		now, err := before.updated(t.Context(), stream, test.second)
		if got := whyRewind(before, now); got != test.want || err != nil {
			t.Errorf("%s: the reason is %q, %v; want %q", name, got, err, test.want)
		}
	}
}
