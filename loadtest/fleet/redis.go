package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

const (
	redisReplicas = 2
	sentinels     = 3
	primaryName   = "ledger"
)

const commonRedisConfig = `dir %q
bind %s
port 0
tls-port %d
tls-cert-file %[4]q
tls-ca-cert-file %[4]q
tls-key-file %[5]q
tls-auth-clients no
tls-replication yes
requirepass %[6]s
bind-source-addr %[7]s
`

const redisConfig = `masterauth %s
replica-announce-ip %s
appendonly yes
appendfsync always
maxmemory-policy noeviction
save ""
repl-diskless-sync-delay %d
`

const sentinelConfig = `sentinel announce-ip %[1]s
sentinel monitor ledger %[1]s %[2]d 2
sentinel auth-pass ledger %[3]s
sentinel down-after-milliseconds ledger %[4]d
sentinel failover-timeout ledger 5000
sentinel parallel-syncs ledger 2
`

func (f *Fleet) planRedis() error {
	program, err := exec.LookPath("redis-server")
	if err != nil {
		return err
	}
	peers := f.network.host(redisPeersHost)
	copyAfter, downAfter := 0, 2000 // seconds and milliseconds
	if f.cfg.AsInTheGuide {
		copyAfter, downAfter = 5, 5000
	}
	for i := range 1 + redisReplicas {
		n, config := f.newNode("redis", i, redisPort), fmt.Sprintf(redisConfig, f.password, peers, copyAfter)
		if i > 0 {
			config += fmt.Sprintf("replicaof %s %d\n", peers, redisPort)
		}
		f.Redis, err = append(f.Redis, n), errors.Join(err, f.planRedisNode(n, program, config))
	}
	for i := range sentinels {
		n, config := f.newNode("sentinel", i, sentinelPort), fmt.Sprintf(sentinelConfig, peers, redisPort, f.password, downAfter)
		f.Sentinels, err = append(f.Sentinels, n), errors.Join(err, f.planRedisNode(n, program, config, "--sentinel"))
	}
	return errors.Join(err, f.linkRedisPeers())
}

// source is the address that a Redis node or a Sentinel calls from.
func (f *Fleet) source(n *Node) string {
	return f.network.host(firstRedisHost + n.port - redisPort)
}

// linkRedisPeers gives each pair a link. They share a view, since they tell each other addresses.
func (f *Fleet) linkRedisPeers() (err error) {
	peers := slices.Concat(f.Redis, f.Sentinels)
	for _, to := range peers {
		links := map[string]*Link{}
		for _, from := range peers {
			links[f.source(from)] = f.addLink(from, to, to.port, nil)
		}
		err = errors.Join(err, f.listen(f.network.address(redisPeersHost, to.port), func(caller net.Addr) *Link {
			return cmp.Or(links[caller.(*net.TCPAddr).IP.String()], links[f.source(to)]) // a stranger is cut off with nobody
		}))
	}
	return err
}

// planRedisNode writes the configuration once: a failover rewrites it, and a restart must see that.
func (f *Fleet) planRedisNode(n *Node, program, config string, flags ...string) error {
	common := fmt.Sprintf(commonRedisConfig, n.Dir, f.network.host(homeHost), n.port, f.keys.certFile, f.keys.keyFile, f.password, f.source(n))
	path, err := n.configure("redis.conf", common+config)
	if err != nil {
		return err
	}
	n.args = append([]string{program, path}, flags...)
	n.ready = func(ctx context.Context, _ string) error {
		return OnRedis(f, n, func(c *redis.Client) error { return c.Ping(ctx).Err() })
	}
	return nil
}

// OnRedis calls use with a direct connection to a Redis node or a Sentinel. As a method, it
// would add three seconds to compiling each package that has a Fleet.
func OnRedis(f *Fleet, n *Node, use func(*redis.Client) error) error {
	c := redis.NewClient(&redis.Options{
		Addr: f.network.home(n.port), Password: f.password, TLSConfig: f.keys.tls,
		Protocol: 2, DisableIdentity: true, MaxRetries: -1, DialerRetries: 1, ContextTimeoutEnabled: true,
	})
	if err := errors.Join(use(c), c.Close()); err != nil {
		return fmt.Errorf("%s: %w", n.Name, err)
	}
	return nil
}

// Primary waits until the Sentinels agree on a primary, and returns it.
func (f *Fleet) Primary(ctx context.Context) (primary *Node, err error) {
	err = poll(ctx, "the Sentinels", func(ctx context.Context) (err error) {
		primary, err = f.agreedPrimary(ctx)
		return err
	})
	return primary, err
}

// AwaitRedis returns once the primary has all its replicas, and could fail over.
func (f *Fleet) AwaitRedis(ctx context.Context) error {
	return poll(ctx, "Redis", func(ctx context.Context) error {
		primary, err := f.agreedPrimary(ctx)
		if err != nil {
			return errors.Join(err, f.settleDispute(ctx))
		}
		return f.replicated(ctx, primary)
	})
}

func (f *Fleet) viewOf(ctx context.Context, sentinel *Node) (map[string]string, error) {
	view := redis.NewMapStringStringCmd(ctx, "sentinel", "master", primaryName)
	err := OnRedis(f, sentinel, func(c *redis.Client) error { return c.Process(ctx, view) })
	return view.Val(), err
}

// settleDispute does what docs/fleet.md asks of an operator, if a Sentinel has given up on a primary that only it names.
func (f *Fleet) settleDispute(ctx context.Context) error {
	views := map[*Node]map[string]string{}
	for _, n := range f.Sentinels {
		views[n], _ = f.viewOf(ctx, n) // one that is silent takes no side
	}
	for sound, a := range views {
		for _, b := range views {
			if a["flags"] == "master" && b["flags"] == "s_down,master" && a["config-epoch"] == b["config-epoch"] && a["port"] != b["port"] {
				return OnRedis(f, sound, func(c *redis.Client) error { return c.Do(ctx, "sentinel", "failover", primaryName).Err() })
			}
		}
	}
	return nil
}

func (f *Fleet) agreedPrimary(ctx context.Context) (*Node, error) {
	var ports []string
	for _, n := range f.Sentinels {
		v, err := f.viewOf(ctx, n)
		if err != nil {
			return nil, err
		}
		if v["flags"] != "master" || v["num-slaves"] != strconv.Itoa(redisReplicas) || v["num-other-sentinels"] != strconv.Itoa(sentinels-1) {
			return nil, fmt.Errorf("%s sees a primary that is %s, %s replicas and %s peers", n.Name, v["flags"], v["num-slaves"], v["num-other-sentinels"])
		}
		ports = append(ports, v["port"])
	}
	i := slices.IndexFunc(f.Redis, func(n *Node) bool { return strconv.Itoa(n.port) == ports[0] })
	if i < 0 || len(slices.Compact(slices.Clone(ports))) > 1 {
		return nil, fmt.Errorf("the Sentinels name the ports %v", ports)
	}
	return f.Redis[i], nil
}

func (f *Fleet) replicated(ctx context.Context, primary *Node) error {
	for _, n := range f.Redis {
		var info string
		err := OnRedis(f, n, func(c *redis.Client) (err error) {
			info, err = c.Info(ctx, "replication").Result()
			return err
		})
		switch {
		case err != nil:
			return err
		case n == primary && strings.Count(info, "state=online") != redisReplicas:
			return fmt.Errorf("%s lacks a replica", n.Name)
		case n != primary && !strings.Contains(info, fmt.Sprintf("master_port:%d\r\nmaster_link_status:up", primary.port)):
			return fmt.Errorf("%s does not follow %s", n.Name, primary.Name)
		}
	}
	return nil
}

func (f *Fleet) redisURL(sentinels []string) string {
	return fmt.Sprintf("rediss://:%s@%s?master_name=%s&addr=%s", f.password, sentinels[0], primaryName, strings.Join(sentinels[1:], "&addr="))
}
