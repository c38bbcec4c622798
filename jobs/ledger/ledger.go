// Package ledger is the Redis state machine that holds each task's state, and says
// which attempt may change it.
//
// Every change is a Go function from one record to the next, applied by a
// compare-and-swap on the record's revision. The script that swaps also stores
// the change's events in an outbox, from which they are published in order. A
// reply can be lost after its script ran, so each change first checks whether
// it has already happened.
//
// A sandbox is a record of the same kind, under the same leases, fence and
// checkpoints. It has no events, and nothing retries it: its users wake it.
package ledger

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/rekindle-vm/rekindle/jobs/share"
	"github.com/rekindle-vm/rekindle/schemas"
)

// format is the version of the keys and records. See keys.go.
//
// Format 2 only adds fields, so a record of format 1 is read as it is. A daemon of format 1
// would drop them, and with them a snapshot, so it is locked out once the fleet has none left.
const format = 2

// The errors that callers branch on. Any other may be temporary, and the call can be repeated.
var (
	ErrNotFound = errors.New("no such task")
	// ErrConflict means that the task's spec or state forbids the change.
	ErrConflict = errors.New("conflict")
	// ErrFenced means that the claim is over: it will never write again.
	ErrFenced = errors.New("the attempt no longer owns its task")
	ErrFull   = errors.New("the ledger is full")
	// ErrNewerFormat means that a later release has written to this Redis.
	ErrNewerFormat = errors.New("the ledger is too new")
)

// Publisher sends events to their subscribers, and returns once they are stored.
type Publisher interface {
	PublishEvent(ctx context.Context, event schemas.Event) error
}

// Ledger is a connection to the ledger. It is safe for concurrent use.
type Ledger struct {
	// OnTransition, if set before use, is called for each change of state that is made
	// through this connection, unless its reply was lost. For a new record, from is "".
	OnTransition func(from schemas.State, e *Entry)
	// OnSchedule, if set before use, is called when a change leaves something for [Ledger.Advance], or for [Ledger.Fill] on a queue.
	OnSchedule func(queue string)

	// upgraded says that no daemon of an older format is left, and fleet is the last that was read.
	upgraded atomic.Bool
	fleet    atomic.Pointer[Fleet]

	redis       connection
	replication *replication
	events      Publisher
	estimate    estimate
	trims       trimmer
	shares      *share.Store
}

// Open readies a Redis database for use as a ledger. No read or write counts until
// it is safe from a failover. For a Redis without Sentinels, failover is nil.
func Open(ctx context.Context, client *redis.Client, failover *Failover, events Publisher) (*Ledger, error) {
	l := &Ledger{redis: redisConnection{client}, replication: newReplication(client, failover), events: events, trims: trimmer{redis: client, published: map[string]string{}}}
	l.shares = l.memoryShares()
	if _, err := l.MarkReachable(ctx, 0); err != nil {
		return nil, fmt.Errorf("open ledger: %w", err)
	}
	return l, nil
}

// requireFormat refuses what a daemon of an older format would damage, while there may be one.
func (l *Ledger) requireFormat(ctx context.Context, feature string) error {
	stored, err := l.redis.HGet(ctx, metaKey, "format").Int()
	if err != nil {
		return fmt.Errorf("read the ledger's format: %w", err)
	} else if stored < format {
		return conflict(fmt.Sprintf("%s cannot be used until every server and runner is upgraded, and the last old one has been gone for %s",
			feature, schemas.Duration(olderSilence)))
	}
	l.upgraded.Store(true)
	return nil
}

// Upgraded reports whether no daemon of an older format is left, as of the last heartbeat.
func (l *Ledger) Upgraded() bool { return l.upgraded.Load() }

// requireUpgrade is requireFormat for what is frequent.
func (l *Ledger) requireUpgrade(ctx context.Context, feature string) error {
	if l.upgraded.Load() {
		return nil
	}
	return l.requireFormat(ctx, feature)
}

// Flush finishes what the ledger does in the background. Call it before closing Redis.
func (l *Ledger) Flush() { l.trims.flush() }

// NewToken returns a random name for a claim, an incarnation or a revision.
// A counter would not do: it can repeat after a failover.
func NewToken() string { return strings.ToLower(rand.Text()[:20]) }

// conflict is an ErrConflict that reads as its message alone.
type conflict string

func (c conflict) Error() string { return string(c) }
func (conflict) Unwrap() error   { return ErrConflict }

func notFound(id string) error { return fmt.Errorf("%w: %q", ErrNotFound, id) }
