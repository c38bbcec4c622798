package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/semaphore"
)

// Failover lets a ledger go on without some of Redis's replicas. Without one, each call
// waits for as many replicas as Redis has ever had at once.
//
// # The rule
//
// A history is one node's turn as the primary. Redis names it with a replication id, which
// is new after each promotion and restart. Every call, even one that only reads, ends by
// raising its history's counter, which is part of the data. So a node whose counter for
// history H is at least n holds all that H's primary held at its nth call.
//
// JetStream, which has a quorum, keeps one mark: a history and a count. A call returns once
//
//   - every replica has confirmed it, and the mark has been seen to name its history; or
//   - one replica has confirmed it, and the mark has been moved to it or past it.
//
// The mark moves by compare-and-swap, and to another history only if that one's data
// reaches the mark. Before each move, a majority of the Sentinels must say that the primary
// is up and that no failover has begun.
//
// # Why no call that returned is undone
//
// A call of the first kind is on every node, whichever is promoted. One of the second kind
// is at or below the mark. A new primary serves nothing until the mark is its own, so it
// holds those calls, and by induction those of all earlier histories.
//
// No node is known by name. A replica that restarts, moves or is replaced is judged by its
// data alone, and has rejoined when it confirms a call, since it then has all before that.
//
// A deposed primary cannot get the confirmation of the replica that replaced it. It would
// have to move the mark, which the Sentinels refuse, and the swap too once its successor
// has served. The same holds for a daemon whose copy of the mark is old: that lets it
// return only calls that are on every node, or that a committed mark covers. Daemons of
// earlier releases wait for every replica, so their calls are of the first kind.
//
// # Why the fleet goes on
//
// Every mark is on two nodes, and Sentinel promotes the replica that is furthest ahead. So
// after the loss of any one node, the primary reaches the mark. Asking the Sentinels keeps
// the mark from passing a replica that they are just promoting.
//
// After a second loss, Sentinel may promote a replica that is behind, and would then have
// the other nodes copy it. The first daemon to call it demotes it, which forbids that, and
// Sentinel tries again until it picks a node that reaches the mark. The daemon has as long as
// Redis waits before it sends a copy, which is repl-diskless-sync-delay. If every replica has
// nonetheless become a copy of a primary that is behind, as also happens when an older backup
// is restored, there is nothing left to wait for: the ledger logs an error and goes on.
type Failover struct {
	Sentinels Sentinels
	Marks     Registers
	Log       *slog.Logger
}

// Sentinels choose the primary. Each choice has a higher epoch.
type Sentinels interface {
	// Configuration gives the epoch that calls now go to, and how many replicas could be promoted.
	Configuration() (epoch int64, replicas int)
	// Confirm returns nil if the epoch's primary is up, and nothing has begun to replace it.
	Confirm(ctx context.Context, epoch int64) error
	// Demote has the epoch's primary replaced, and keeps replicas from copying it until then.
	Demote(ctx context.Context, epoch int64) error
}

// Registers keep small values where no failover of Redis can undo them. One that is absent has revision 0.
type Registers interface {
	Read(ctx context.Context, name string) (value []byte, revision uint64, err error)
	// Swap returns the new revision, or 0 if the register is no longer at the given one.
	Swap(ctx context.Context, name string, revision uint64, value []byte) (uint64, error)
}

const (
	// replicaWait is how long a call waits for the replicas.
	replicaWait = time.Second
	// markTimeout bounds one try to move the mark. A request to a NATS node that has just died is never answered.
	markTimeout = 3 * time.Second
)

// position is a point in a ledger's data.
type position struct {
	Ledger  string `json:"ledger"`
	History string `json:"history"`
	Epoch   int64  `json:"epoch"`
	Writes  int64  `json:"writes"`
}

// sameTurn reports whether both are of one primary, with no failover between them.
func (p position) sameTurn(other position) bool {
	return p.Ledger == other.Ledger && p.History == other.History && p.Epoch == other.Epoch
}

// mark is the position that every later primary must reach.
type mark struct {
	position
	revision uint64
}

// covers reports whether a call may return, given whether every replica has confirmed it.
func (m *mark) covers(p position, everywhere bool) bool {
	return m != nil && m.sameTurn(p) && (everywhere || m.Writes >= p.Writes)
}

// barrier is the reply of barrier.lua.
type barrier struct {
	position
	connected, answering int
	// held is the data's count of the history that was asked about.
	held int64
}

func readBarrier(cmd *redis.Cmd, epoch int64) barrier {
	v := cmd.Val().([]any)
	return barrier{position{v[0].(string), v[1].(string), epoch, v[2].(int64)}, int(v[3].(int64)), int(v[4].(int64)), v[5].(int64)}
}

// replication decides when a call is safe from a failover.
type replication struct {
	*Failover
	redis commands
	// counted is the most replicas that Redis has had, which only matters without a Failover.
	counted atomic.Int64
	// answering is how many replicas were worth waiting for at the last call, and missing how many did not confirm it.
	answering, missing atomic.Int64

	// moving lets one call move the mark, for all that are waiting.
	moving *semaphore.Weighted
	mark   atomic.Pointer[mark]

	mu sync.Mutex
	// furthest is the last position that a replica has confirmed.
	furthest position
}

func newReplication(client commands, failover *Failover) *replication {
	r := &replication{Failover: failover, redis: client, moving: semaphore.NewWeighted(1)}
	if failover != nil {
		_, replicas := failover.Sentinels.Configuration()
		r.answering.Store(int64(replicas))
	}
	return r
}

// follow ends a pipeline with what its confirmation needs. Call confirm once it has run.
// WAIT covers its own connection alone, and a pipeline keeps to one.
func (r *replication) follow(ctx context.Context, pipe pipeline) (confirm func() error) {
	if r.Failover == nil {
		return r.followAll(ctx, pipe)
	}
	epoch, replicas := r.Sentinels.Configuration()
	expected := max(int(r.answering.Load()), min(replicas, 1))
	reply, wait := barrierScript.EvalSha(ctx, pipe, nil, ""), pipe.Do(ctx, "WAIT", expected, replicaWait.Milliseconds())
	return func() error {
		b, confirmed := readBarrier(reply, epoch), int(wait.Val().(int64))
		r.answering.Store(int64(b.answering))
		replicas := max(replicas, b.connected, confirmed) // the Sentinels take ten seconds to find a new one
		if err := r.secure(ctx, b.position, confirmed, replicas); err != nil {
			return fmt.Errorf("%d of %d replicas confirmed, and %w", confirmed, replicas, err)
		}
		r.report(replicas - confirmed)
		return nil
	}
}

func (r *replication) followAll(ctx context.Context, pipe pipeline) (confirm func() error) {
	replicas := r.counted.Load()
	if replicas == 0 {
		return func() error { return nil }
	}
	barrierScript.EvalSha(ctx, pipe, nil, "")
	wait := pipe.Do(ctx, "WAIT", replicas, replicaWait.Milliseconds())
	return func() error {
		if confirmed := wait.Val().(int64); confirmed < replicas {
			return fmt.Errorf("only %d of %d replicas confirmed (if one is gone for good, run HDEL %s replicas in Redis)", confirmed, replicas, metaKey)
		}
		return nil
	}
}

func (r *replication) report(missing int) {
	switch before := r.missing.Swap(int64(missing)); {
	case before == 0 && missing > 0:
		r.Log.Warn("going on without some of Redis's replicas", "missing", missing)
	case before > 0 && missing == 0:
		r.Log.Info("all of Redis's replicas are in step again")
	}
}

// MissingReplicas is how many of Redis's replicas the last call went on without.
func (l *Ledger) MissingReplicas() int { return int(l.replication.missing.Load()) }

var errContended = errors.New("other daemons keep moving the mark")

// secure returns nil once the mark covers a call.
func (r *replication) secure(ctx context.Context, p position, confirmed, replicas int) error {
	everywhere := confirmed == replicas
	if r.mark.Load().covers(p, everywhere) {
		return nil
	}
	if p.Ledger == "" { // Redis was emptied since the last heartbeat
		return ErrReplaced
	}
	copied := everywhere || confirmed > 0
	if copied {
		r.furthestFrom(p)
	}
	ctx, cancel := context.WithTimeout(ctx, markTimeout)
	defer cancel()
	if err := r.moving.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("the mark has not moved: %w", err)
	}
	defer r.moving.Release(1)
	pace := backoff.NewExponentialBackOff(backoff.WithInitialInterval(time.Millisecond), backoff.WithMaxInterval(50*time.Millisecond))
	return backoff.Retry(func() error {
		err := r.moveMark(ctx, p, copied, everywhere)
		if errors.Is(err, errContended) {
			return err
		}
		return backoff.Permanent(err)
	}, backoff.WithContext(pace, ctx))
}

// furthestFrom notes a confirmed position, and returns the furthest that is known of its turn.
func (r *replication) furthestFrom(p position) position {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.furthest.sameTurn(p) || r.furthest.Writes < p.Writes {
		r.furthest = p
	}
	return r.furthest
}

func (r *replication) moveMark(ctx context.Context, p position, copied, everywhere bool) (err error) {
	m := r.mark.Load()
	if m == nil || !m.sameTurn(p) {
		if m, err = r.readMark(ctx, p.Ledger); err != nil {
			return err
		}
	}
	if m.covers(p, everywhere) {
		return nil
	}
	behind, err := r.behind(ctx, p, m)
	switch {
	case err != nil:
		return err
	case behind && !everywhere:
		return r.refuse(ctx, p, m)
	case !copied:
		return errors.New("a write needs at least one")
	}
	next := r.furthestFrom(p)
	if m.History == next.History {
		next.Writes = max(next.Writes, m.Writes)
	}
	if err := r.Sentinels.Confirm(ctx, p.Epoch); err != nil {
		return err
	}
	if err := r.swapMark(ctx, m, next); err != nil {
		return err
	}
	if behind {
		r.Log.Error("Redis has lost acknowledged writes, or was restored from an older copy, and no replica has them. Going on from what it holds", "ledger", p.Ledger)
	}
	return nil
}

// behind reports whether the primary of a position lacks what the mark covers.
func (r *replication) behind(ctx context.Context, p position, m *mark) (bool, error) {
	if m.revision == 0 || m.History == p.History {
		return false, nil
	}
	reply := barrierScript.EvalSha(ctx, r.redis, nil, m.History)
	if err := reply.Err(); err != nil {
		return false, fmt.Errorf("the new primary cannot be checked: %w", err)
	}
	b := readBarrier(reply, p.Epoch)
	if !b.sameTurn(p) {
		return false, errors.New("the primary has changed since")
	}
	return b.held < m.Writes, nil
}

// refuse demotes a primary that is behind, if a failover has put it there. Otherwise it is
// either deposed already, or was restored from a backup that its replicas are about to copy.
func (r *replication) refuse(ctx context.Context, p position, m *mark) error {
	refusal := errors.New("the primary lacks acknowledged writes")
	if p.Epoch <= m.Epoch {
		return refusal
	}
	err := r.Sentinels.Demote(ctx, p.Epoch)
	if err == nil {
		r.Log.Error("Sentinel promoted a replica that lacks acknowledged writes. It is demoted, and work waits for a node that has them")
	}
	return errors.Join(refusal, err)
}

func (r *replication) readMark(ctx context.Context, ledger string) (*mark, error) {
	value, revision, err := r.Marks.Read(ctx, ledger)
	m := &mark{revision: revision}
	if err == nil && revision > 0 {
		err = json.Unmarshal(value, &m.position)
	}
	if err != nil {
		return nil, fmt.Errorf("the mark cannot be read: %w", err)
	}
	r.mark.Store(m)
	return m, nil
}

func (r *replication) swapMark(ctx context.Context, m *mark, next position) error {
	value, err := json.Marshal(next)
	if err != nil {
		return err
	}
	revision, err := r.Marks.Swap(ctx, next.Ledger, m.revision, value)
	if err != nil {
		return fmt.Errorf("the mark cannot be moved: %w", err)
	}
	if revision > 0 {
		r.mark.Store(&mark{next, revision})
		return nil
	}
	if _, err := r.readMark(ctx, next.Ledger); err != nil {
		return err
	}
	return errContended
}
