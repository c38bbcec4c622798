package sentinel

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// view is what one Sentinel believes.
type view struct {
	id string
	// primary is an address. Of two views, the one with the higher epoch is right.
	primary string
	epoch   int64
	// down says that the primary does not answer it.
	down, failingOver bool
	// replicas counts all that it has ever seen, up or down.
	replicas int
	// peers has the other Sentinels' addresses, by their ids.
	peers map[string]string
}

// judge returns the view to believe, and whether a Sentinel that is as new has given up on another primary.
func judge(views []view) (best view, disputed bool) {
	// One that sees its primary at work counts for more, since a node that has become a replica is soon seen as down.
	support := func(v view) (n int) {
		for _, other := range views {
			if other.epoch == v.epoch && other.primary == v.primary {
				if n += 2; other.down {
					n--
				}
			}
		}
		return n
	}
	best = slices.MaxFunc(views, func(a, b view) int {
		return cmp.Or(cmp.Compare(a.epoch, b.epoch), cmp.Compare(support(a), support(b)), cmp.Compare(a.primary, b.primary))
	})
	return best, slices.ContainsFunc(views, func(v view) bool { return v.epoch == best.epoch && v.primary != best.primary && v.down })
}

func ask(ctx context.Context, sentinel *redis.Client, name string) (view, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	master, peers := redis.NewMapStringStringCmd(ctx, "sentinel", "master", name), redis.NewMapStringStringSliceCmd(ctx, "sentinel", "sentinels", name)
	// Late in a failover, the first of those has the new epoch with the old address.
	address, id := redis.NewStringSliceCmd(ctx, "sentinel", "get-master-addr-by-name", name), redis.NewStringCmd(ctx, "sentinel", "myid")
	if _, err := sentinel.Pipelined(ctx, func(p redis.Pipeliner) error { return p.BatchProcess(ctx, master, peers, address, id) }); err != nil {
		return view{}, err
	}
	state := master.Val()
	epoch, badEpoch := strconv.ParseInt(state["config-epoch"], 10, 64)
	replicas, badReplicas := strconv.Atoi(state["num-slaves"])
	if err := errors.Join(badEpoch, badReplicas); err != nil {
		return view{}, err
	}
	flags := strings.Split(state["flags"], ",")
	v := view{
		id: id.Val(), primary: net.JoinHostPort(address.Val()[0], address.Val()[1]), epoch: epoch, replicas: replicas,
		down: slices.Contains(flags, "s_down"), failingOver: slices.Contains(flags, "failover_in_progress"), peers: map[string]string{},
	}
	for _, peer := range peers.Val() {
		v.peers[peer["runid"]] = net.JoinHostPort(peer["ip"], peer["port"])
	}
	return v, nil
}
