package natsstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Subjects counts a stream's messages on each subject that matches a filter. It misses none that is there throughout.
//
// NATS gives them in sorted pages of 100,000, by offset. The paging of nats.go skips some if earlier
// ones are deleted meanwhile, and never ends if earlier ones are added. So these pages overlap.
func Subjects(ctx context.Context, conn *nats.Conn, stream, filter string) (map[string]uint64, error) {
	const overlap = 5000
	counts, reached := map[string]uint64{}, ""
	for offset := 0; ; offset = max(offset-overlap, 0) {
		page, total, err := subjectsFrom(ctx, conn, stream, filter, offset)
		if err != nil || total == 0 {
			return counts, err
		}
		names := slices.Collect(maps.Keys(page))
		if len(names) == 0 || offset > 0 && slices.Min(names) > reached {
			continue
		}
		maps.Copy(counts, page)
		if reached, offset = max(reached, slices.Max(names)), offset+len(page); offset >= total {
			return counts, nil
		}
	}
}

func subjectsFrom(ctx context.Context, conn *nats.Conn, stream, filter string, offset int) (page map[string]uint64, total int, _ error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	msg, err := conn.RequestWithContext(ctx, jetstream.DefaultAPIPrefix+"STREAM.INFO."+stream, fmt.Appendf(nil, `{"subjects_filter":%q,"offset":%d}`, filter, offset))
	if err != nil {
		return nil, 0, err
	}
	var reply struct {
		jetstream.StreamInfo
		Error *jetstream.APIError
		Total int
	}
	switch err := json.Unmarshal(msg.Data, &reply); {
	case err != nil:
		return nil, 0, err
	case reply.Error != nil:
		return nil, 0, reply.Error
	case reply.Config.Replicas > 1 && (reply.Cluster == nil || reply.Cluster.Leader == ""):
		return nil, 0, errors.New("the stream has no leader") // so the answer came from a replica, which may lag
	}
	return reply.State.Subjects, reply.Total, nil
}
