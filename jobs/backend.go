// Package jobs is the control plane: it admits tasks, answers for them, and
// keeps the queue and the ledger in step. It holds no state of its own, so any
// number of servers can run it at once.
package jobs

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/semaphore"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/natsstore"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/checkpoint/s3store"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/jobs/share"
	"github.com/rekindle-vm/rekindle/jobs/telemetry"
)

// markSubjects hold the mark of each ledger, in the stream of identities. See [ledger.Failover].
const markSubjects = "rekindle.identity.mark."

// Config says where the stores are.
type Config struct {
	// NATSURL may list several servers, with commas.
	NATSURL string
	// NATSCreds is the path of a NATS credentials file.
	NATSCreds string
	// RedisURL names a server or, with ?master_name=, a set of Sentinels.
	RedisURL string
	// RedisDurable is the operator's confirmation of what Redis does not show. See [ledger.CheckDurable].
	RedisDurable bool
	// TLS serves tls:// and rediss:// URLs. It is asked before each connection, so that
	// certificates can be renewed. Nil trusts the system's roots.
	TLS func() *tls.Config
	// ChunksURL names an S3 bucket for checkpoints and uploads. Empty is JetStream.
	ChunksURL string
	Streams   queue.Sizing
	Log       *slog.Logger
	// Traces receives tasks' spans. Nil makes none.
	Traces trace.TracerProvider
	// LocalDir is where the stores keep their data, if that is on this machine.
	// New work is refused before they run out of disk.
	LocalDir string
	// Keys open stored secrets, and the first seals them. Without one, none can be set or used.
	Keys []object.Key

	// restoring allows for stores that are half restored.
	restoring bool
}

func (c Config) withLog() Config {
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	return c
}

// Backend is the three stores that servers and runners share.
type Backend struct {
	Ledger *ledger.Ledger
	Queue  *queue.Queue
	Chunks checkpoint.Store
	Log    *slog.Logger
	// Telemetry has this process's spans and metrics.
	Telemetry *telemetry.Recorder

	nats     *nats.Conn
	redis    io.Closer
	localDir string
	keys     keyring
	agenda   *agenda

	// undeferred is Chunks with no regard for a backup. The bucket under both is nil with JetStream.
	undeferred checkpoint.Store
	bucket     *s3store.Store

	// These keep each owner within a share. The last two are nil for a store of no known size.
	queueShares, chunkShares, snapshotShares *share.Store
	// displacing is held while snapshots are dropped to make room.
	displacing sync.Mutex
	// rereads bounds how many followers ask the ledger at once.
	rereads     *semaphore.Weighted
	keySearches *semaphore.Weighted

	// marked starts with NATS. The lock keeps ownership in step with the markers.
	marked    []markedStore
	marking   sync.Mutex
	ownership atomic.Pointer[ownership]
	// checkDurable is [ledger.CheckDurable] for this Redis.
	checkDurable func(context.Context) error
}

// Connect opens the stores, and creates what is missing in them. Once open,
// they reconnect by themselves for as long as it takes.
func Connect(ctx context.Context, cfg Config) (*Backend, error) {
	b := &Backend{Log: cfg.withLog().Log, localDir: cfg.LocalDir, keys: cfg.Keys, agenda: newAgenda(), rereads: semaphore.NewWeighted(8), keySearches: semaphore.NewWeighted(1)}
	if err := b.open(ctx, cfg); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	b.Telemetry = telemetry.New(cfg.Traces, b.Log)
	b.Ledger.OnTransition, b.Ledger.OnSchedule = b.Telemetry.Transition, b.agenda.add
	b.Telemetry.CountOtherLedgers(func() int { return len(b.OtherLedgers()) })
	b.Telemetry.CountMissingReplicas(b.Ledger.MissingReplicas)
	return b, nil
}

func (b *Backend) open(ctx context.Context, cfg Config) (err error) {
	redis, err := dialRedis(ctx, cfg)
	if err != nil {
		return err
	}
	b.redis = redis
	b.checkDurable = func(ctx context.Context) error {
		return ledger.CheckDurable(ctx, redis.Client, cfg.RedisDurable)
	}
	if err := b.checkDurable(ctx); err != nil {
		return err
	}
	if b.nats, err = dialNATS(cfg, b.Log); err != nil {
		return err
	}
	js, err := jetstream.New(b.nats)
	if err != nil {
		return fmt.Errorf("open JetStream: %w", err)
	}
	if b.Queue, err = awaitLeader(ctx, b.Log, func() (*queue.Queue, error) { return queue.Open(ctx, b.nats, cfg.Streams) }); err != nil {
		if errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrJetStreamNotEnabled) {
			return fmt.Errorf("%w (is JetStream on? start nats-server with -js)", err)
		}
		return err
	}
	markers, err := b.openStream(ctx, js, cfg.Streams, identityStream, 0)
	if err != nil {
		return err
	}
	var failover *ledger.Failover
	if redis.sentinels != nil {
		failover = &ledger.Failover{Sentinels: redis.sentinels, Marks: b.Queue.Registers(identityStream, markSubjects), Log: b.Log}
	}
	if b.Ledger, err = ledger.Open(ctx, redis.Client, failover, b.Queue); err != nil {
		return err
	}
	if !cfg.restoring {
		if err := b.Ledger.CheckWhole(ctx); err != nil {
			return err
		}
	}
	if b.Chunks, err = b.openChunks(ctx, js, cfg); err != nil {
		return err
	}
	b.openShares()
	b.undeferred, b.Chunks = b.Chunks, deferringStore{b.Chunks, b.Ledger}
	b.marked = []markedStore{{markers, []inspector{b.historyEvidence, b.chunkEvidence}}}
	if cfg.ChunksURL != "" {
		b.marked = []markedStore{{markers, []inspector{b.historyEvidence}}, {b.Chunks, []inspector{b.chunkEvidence}}}
	}
	_, err = awaitLeader(ctx, b.Log, func() (struct{}, error) { return struct{}{}, b.checkIdentity(ctx, nil) })
	return err
}

func (b *Backend) openChunks(ctx context.Context, js jetstream.JetStream, cfg Config) (checkpoint.Store, error) {
	if cfg.ChunksURL != "" {
		store, err := s3store.Open(ctx, cfg.ChunksURL)
		if err != nil {
			return nil, err
		}
		b.bucket = store
		return store, b.Ledger.BindChunks(ctx, store.String())
	}
	if err := b.Ledger.BindChunks(ctx, "JetStream"); err != nil {
		return nil, err
	}
	return b.openStream(ctx, js, cfg.Streams, natsstore.Stream, queue.ChunksPercent)
}

// openStream opens a store in JetStream, with a percentage of the storage. Zero reserves none.
func (b *Backend) openStream(ctx context.Context, js jetstream.JetStream, sizing queue.Sizing, name string, percent int64) (checkpoint.Store, error) {
	return awaitLeader(ctx, b.Log, func() (checkpoint.Store, error) {
		err := sizing.Provision(ctx, js, name, percent, func(maxBytes int64, replicas int) error {
			_, err := natsstore.Open(ctx, js, natsstore.Config{Stream: name, MaxBytes: maxBytes, Replicas: replicas})
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("open stream %s: %w", name, err)
		}
		return natsstore.Open(ctx, js, natsstore.Config{Stream: name})
	})
}

// Intake joins the named queues, for a runner that is starting.
func (b *Backend) Intake(ctx context.Context, queues []string, lease time.Duration) (*queue.Intake, error) {
	return awaitLeader(ctx, b.Log, func() (*queue.Intake, error) { return b.Queue.Intake(ctx, queues, lease) })
}

// Close closes the connections.
func (b *Backend) Close() error {
	if b.ownership.Load() != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = b.renewMarkers(ctx, b.marked[0]) // so that no earlier backup is taken for the ledger; the last marker is seconds old
	}
	if b.Queue != nil {
		b.Queue.Close()
	}
	if b.nats != nil {
		b.nats.Close()
	}
	if b.Ledger != nil {
		b.Ledger.Flush()
	}
	if b.redis != nil {
		return b.redis.Close()
	}
	return nil
}
