package jobs

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/natsstore"
	"github.com/rekindle-vm/rekindle/checkpoint/s3store"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
)

// survey is what the stores hold. Taking one writes nothing, whereas [Connect]
// with a mistyped URL would leave its marker among another installation's data.
type survey struct {
	ledger.Survey
	// stores are NATS, and the bucket if there is one.
	stores []storeSurvey
}

type storeSurvey struct {
	name    string
	markers []ledger.Identity
	hasData bool
}

// usedBy reports whether the store has a ledger's marker.
func (s storeSurvey) usedBy(self ledger.Identity) bool {
	return slices.ContainsFunc(s.markers, self.IsOrFollows)
}

// usedByOthers reports whether it has the marker of any other.
func (s storeSurvey) usedByOthers(self ledger.Identity) bool {
	return slices.ContainsFunc(s.markers, func(marker ledger.Identity) bool { return !self.IsOrFollows(marker) })
}

func takeSurvey(ctx context.Context, cfg Config) (s survey, err error) {
	// The markers are read first, since a server may raise the generation meanwhile.
	store, err := surveyNATS(ctx, cfg)
	if s.stores = append(s.stores, store); err == nil && cfg.ChunksURL != "" {
		store, err = surveyBucket(ctx, cfg.ChunksURL)
		s.stores = append(s.stores, store)
	}
	if err != nil {
		return s, err
	}
	redis, err := dialRedis(ctx, cfg)
	if err != nil {
		return s, err
	}
	s.Survey, err = ledger.TakeSurvey(ctx, redis.Client)
	return s, errors.Join(err, redis.Close())
}

func surveyNATS(ctx context.Context, cfg Config) (storeSurvey, error) {
	s := storeSurvey{name: "NATS"}
	conn, err := dialNATS(cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		return s, err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return s, err
	}
	for _, name := range append([]string{identityStream, natsstore.Stream}, queue.Streams...) {
		stream, err := awaitLeader(ctx, cfg.Log, func() (jetstream.Stream, error) { return js.Stream(ctx, name) })
		switch {
		case errors.Is(err, jetstream.ErrStreamNotFound):
		case err != nil:
			return s, fmt.Errorf("reach stream %s: %w", name, err)
		case name != identityStream:
			s.hasData = s.hasData || stream.CachedInfo().State.Msgs > 0
		default:
			markers, err := natsstore.Open(ctx, js, natsstore.Config{Stream: name})
			if err == nil {
				s.markers, err = markedStore{markers: markers}.read(ctx)
			}
			if err != nil {
				return s, err
			}
		}
	}
	return s, nil
}

func surveyBucket(ctx context.Context, url string) (s storeSurvey, _ error) {
	bucket, err := s3store.Open(ctx, url)
	if err != nil {
		return s, err
	}
	s.name = bucket.String()
	for _, err := range listData(ctx, bucket) {
		if s.hasData = true; err != nil {
			return s, err
		}
		break
	}
	s.markers, err = markedStore{markers: bucket}.read(ctx)
	return s, err
}

// listData lists a store's objects, other than ledgers' markers.
func listData(ctx context.Context, store checkpoint.Store) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for name, err := range store.List(ctx, "") {
			if !strings.HasPrefix(name, markerPrefix) && !yield(name, err) {
				return
			}
		}
	}
}
