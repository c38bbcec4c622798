// Package sentinel follows the primary that a group of Redis Sentinels names.
//
// It stands in for go-redis's failover client, which listens to one Sentinel and gives
// that up only when it answers with an error. One that is frozen or cut off never does,
// so a failover goes unheard. A [Group] asks them all, and believes the newest answer.
// Failovers in quick succession can leave two answers equally new, and the majority then decides.
package sentinel

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	pollEvery = 500 * time.Millisecond
	// answerTimeout is how long a Sentinel may take before it counts as silent.
	answerTimeout = 2 * time.Second
)

// Group is the Sentinels that watch one primary. It is safe for concurrent use.
type Group struct {
	opts     *redis.FailoverOptions
	log      *slog.Logger
	ctx      context.Context
	stop     context.CancelFunc
	watching sync.WaitGroup

	mu sync.Mutex
	// members are by address, and views has the last answer of each that is not silent.
	members  map[string]*redis.Client
	views    map[string]view
	primary  *primary
	replicas int
	// disputed is the last epoch for which they were found to disagree.
	disputed int64
}

// Follow finds the primary, and keeps track of it until Close. The options must have a Dialer of TCP or TLS.
func Follow(ctx context.Context, opts *redis.FailoverOptions, log *slog.Logger) (*Group, error) {
	g := &Group{opts: opts, log: log, members: map[string]*redis.Client{}}
	g.ctx, g.stop = context.WithCancel(context.WithoutCancel(ctx))
	for _, address := range slices.Compact(slices.Sorted(slices.Values(opts.SentinelAddrs))) {
		g.members[address] = g.connect(address)
	}
	var err error
	g.views, err = g.survey(ctx, g.members)
	others, _ := g.survey(ctx, g.discover()) // the URL may name only one, and a majority is enough
	maps.Copy(g.views, others)

	g.mu.Lock()
	defer g.mu.Unlock()
	if g.watchAll(g.members); len(g.views) == 0 {
		g.stop()
		return nil, fmt.Errorf("no Sentinel names a primary for %q: %w", opts.MasterName, err)
	}
	g.update()
	return g, nil
}

// Close stops following, and ends the connections to the primary.
func (g *Group) Close() {
	g.stop()
	g.watching.Wait()
}

func (g *Group) watchAll(members map[string]*redis.Client) {
	for address, member := range members {
		g.watching.Go(func() { g.watch(address, member) })
	}
}

// watch polls one Sentinel, for as long as it is a member.
func (g *Group) watch(address string, member *redis.Client) {
	defer func() { _ = member.Close() }() // nothing was written
	for {
		select {
		case <-g.ctx.Done():
			return
		case <-time.After(pollEvery):
		}
		v, err := ask(g.ctx, member, g.opts.MasterName)
		if !g.record(address, v, err == nil) {
			return
		}
	}
}

// record notes a Sentinel's answer or its silence, and reports whether it is still a member.
// One that is not in the URL is dropped once it is silent and the others have forgotten it.
func (g *Group) record(address string, v view, answered bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.views[address] = v; !answered {
		delete(g.views, address)
	}
	if len(g.views) == 0 {
		return true
	}
	g.update()
	g.watchAll(g.discover())
	if answered || slices.Contains(g.opts.SentinelAddrs, address) || slices.Contains(slices.Collect(maps.Values(g.peers())), address) {
		return true
	}
	delete(g.members, address)
	return false
}

// peers has the address of each Sentinel that another knows of, by its id.
func (g *Group) peers() map[string]string {
	peers := map[string]string{}
	for _, v := range g.views {
		maps.Copy(peers, v.peers)
	}
	return peers
}

// update draws conclusions from the views, of which there is at least one.
func (g *Group) update() {
	views := slices.Collect(maps.Values(g.views))
	best, disputed := judge(views)
	if g.primary == nil || g.primary.epoch != best.epoch || g.primary.address != best.primary {
		g.moveTo(best)
	}
	if disputed && g.disputed != best.epoch {
		g.disputed = best.epoch
		g.log.Error("the Sentinels name different primaries, and could not survive the loss of a host: run SENTINEL FAILOVER on one that names the right one",
			"primary", best.primary, "epoch", best.epoch)
	}
	g.replicas = 0
	for _, v := range views {
		g.replicas = max(g.replicas, v.replicas)
	}
}

// discover makes members of the Sentinels that only others know of, and returns them.
func (g *Group) discover() map[string]*redis.Client {
	unheard, found := g.peers(), map[string]*redis.Client{}
	for _, v := range g.views {
		delete(unheard, v.id)
	}
	for _, address := range unheard {
		if g.members[address] == nil {
			g.members[address] = g.connect(address)
			found[address] = g.members[address]
		}
	}
	return found
}

// Configuration returns the epoch of the primary, which each failover raises, and how
// many replicas could take its place. No connection to an earlier primary is open.
func (g *Group) Configuration() (epoch int64, replicas int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.primary.epoch, g.replicas
}

// Confirm asks the Sentinels anew. It returns nil if a majority see the
// primary of that epoch at work, and none has begun to replace it.
func (g *Group) Confirm(ctx context.Context, epoch int64) error {
	g.mu.Lock()
	answering, address := maps.Clone(g.members), g.primary.address
	maps.DeleteFunc(answering, func(address string, _ *redis.Client) bool { return g.views[address].id == "" })
	g.mu.Unlock()

	views, err := g.survey(ctx, answering)
	agreed, size := map[string]bool{}, 1 // by id, since one Sentinel may have two addresses
	for _, v := range views {
		switch size = max(size, 1+len(v.peers)); {
		case v.epoch > epoch, v.epoch == epoch && v.failingOver:
			return errors.New("the Sentinels are replacing the primary")
		case v.epoch == epoch && v.primary == address && !v.down:
			agreed[v.id] = true
		}
	}
	if len(agreed) <= size/2 {
		return errors.Join(fmt.Errorf("only %d Sentinels are known to see the primary, which is no majority", len(agreed)), err)
	}
	return nil
}

// survey asks several Sentinels at once. It returns the answers by address, and why any are missing.
func (g *Group) survey(ctx context.Context, members map[string]*redis.Client) (_ map[string]view, missing error) {
	var asking sync.WaitGroup
	var mu sync.Mutex
	views := map[string]view{}
	for address, member := range members {
		asking.Go(func() {
			v, err := ask(ctx, member, g.opts.MasterName)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				missing = errors.Join(missing, fmt.Errorf("ask %s: %w", address, err))
			} else {
				views[address] = v
			}
		})
	}
	asking.Wait()
	return views, missing
}

func (g *Group) connect(address string) *redis.Client {
	return redis.NewClient(&redis.Options{
		Addr: address, Username: g.opts.SentinelUsername, Password: g.opts.SentinelPassword, Dialer: g.opts.Dialer,
		Protocol: 2, DisableIdentity: true, ContextTimeoutEnabled: true, DialTimeout: answerTimeout, DialerRetries: 1, MaxRetries: 1,
	})
}
