package fleet

import (
	"cmp"
	"context"
	"slices"
	"syscall"
)

// part is the part of the fleet that a fault affects. Each has one fault at a
// time, which is as many as its replication promises to survive.
type part int

const (
	runners part = iota
	servers
	natsCluster
	redisGroup
	sentinelGroup
	// wholeHost is one node of every part.
	wholeHost
)

// kind is one way to break the fleet. Its inject returns once the damage is undone.
type kind struct {
	name   string
	part   part
	weight int
	// lethal says that the victim's process ends.
	lethal bool
	victim func(a *activeFault) (*Node, error)
	inject func(a *activeFault, victim *Node) error
}

var kinds = []kind{
	{"kill runner", runners, 3, true, anyRunner, kill},
	{"freeze runner", runners, 3, false, anyRunner, freeze},
	{"drain runner", runners, 2, true, anyRunner, drain},
	{"cut runner from Redis", runners, 2, false, anyRunner, cutFromRedis},
	{"cut runner from NATS", runners, 2, false, anyRunner, cutFromNATS},
	{"reset runner's links", runners, 1, false, anyRunner, resetLinks},
	{"kill VM", runners, 2, false, anyRunner, killVM},
	{"freeze VM", runners, 1, false, anyRunner, freezeVM},
	{"kill server", servers, 3, true, anyServer, kill},
	{"freeze server", servers, 2, false, anyServer, freeze},
	{"cut server from Redis", servers, 1, false, anyServer, cutFromRedis},
	{"cut server from NATS", servers, 1, false, anyServer, cutFromNATS},
	{"kill NATS node", natsCluster, 2, true, anyNATS, kill},
	{"freeze NATS node", natsCluster, 2, false, anyNATS, freeze},
	{"cut NATS node from its peers", natsCluster, 1, false, anyNATS, cutFromPeers},
	{"kill Redis primary", redisGroup, 1, true, primary, kill},
	{"freeze Redis primary", redisGroup, 1, false, primary, freeze},
	{"cut Redis primary from its peers", redisGroup, 1, false, primary, cutFromPeers},
	{"kill Redis replica", redisGroup, 1, true, anyReplica, kill},
	{"freeze Redis replica", redisGroup, 1, false, anyReplica, freeze},
	{"kill Sentinel", sentinelGroup, 1, true, anySentinel, kill},
	{"freeze Sentinel", sentinelGroup, 1, false, anySentinel, freeze},
	{"cut Sentinel from its peers", sentinelGroup, 1, false, anySentinel, cutFromPeers},
	{"kill host", wholeHost, 1, true, anyHost, killHost},
	{"freeze host", wholeHost, 1, false, anyHost, freezeHost},
	{"cut host off", wholeHost, 1, false, anyHost, cutHostOff},
}

// activeFault is a fault under way.
type activeFault struct {
	Fault
	ctx   context.Context
	fleet *Fleet
	// spared are never the victim of a lethal fault.
	spared []*Node
	// target, if set, is the runner to strike.
	target *Node
}

// hold waits for as long as the fault should last.
func (a *activeFault) hold() { Sleep(a.ctx, a.Duration) }

func (a *activeFault) spares(n *Node) bool { return a.kind.lethal && slices.Contains(a.spared, n) }

func (a *activeFault) pick(nodes []*Node) *Node {
	nodes = slices.DeleteFunc(slices.Clone(nodes), a.spares)
	return nodes[a.victimIndex%len(nodes)]
}

func anyRunner(a *activeFault) (*Node, error)   { return cmp.Or(a.target, a.pick(a.fleet.Runners)), nil }
func anyServer(a *activeFault) (*Node, error)   { return a.pick(a.fleet.Servers), nil }
func anyNATS(a *activeFault) (*Node, error)     { return a.pick(a.fleet.NATS), nil }
func primary(a *activeFault) (*Node, error)     { return a.fleet.Primary(a.ctx) }
func anySentinel(a *activeFault) (*Node, error) { return a.pick(a.fleet.Sentinels), nil }

func anyReplica(a *activeFault) (*Node, error) {
	primary, err := primary(a)
	return a.pick(slices.DeleteFunc(slices.Clone(a.fleet.Redis), func(n *Node) bool { return n == primary })), err
}

// anyHost picks a host by its Redis node.
func anyHost(a *activeFault) (*Node, error) {
	return a.pick(slices.DeleteFunc(slices.Clone(a.fleet.Redis), func(redis *Node) bool {
		return slices.ContainsFunc(a.fleet.HostOf(redis), a.spares)
	})), nil
}

func killHost(a *activeFault, redis *Node) error {
	host := a.fleet.HostOf(redis)
	host.Kill()
	a.hold()
	return host.Start(a.ctx)
}

func freezeHost(a *activeFault, redis *Node) error {
	host := a.fleet.HostOf(redis)
	host.Freeze()
	a.hold()
	host.Thaw()
	return nil
}

func cutHostOff(a *activeFault, redis *Node) error { return a.cut(a.fleet.HostOf(redis).Leaves) }

func kill(a *activeFault, n *Node) error {
	n.Kill()
	a.hold()
	return n.Start(a.ctx)
}

func drain(a *activeFault, n *Node) error {
	n.Stop(a.ctx)
	return n.Start(a.ctx)
}

func freeze(a *activeFault, n *Node) error {
	n.Freeze()
	a.hold()
	n.Thaw()
	return nil
}

func killVM(a *activeFault, runner *Node) error {
	if a.fleet.cfg.Simulated {
		runner.signal(syscall.SIGUSR1)
	} else if vms := runner.children(); len(vms) > 0 {
		_ = vms[0].Kill() // it may have ended already
	}
	return nil
}

func freezeVM(a *activeFault, runner *Node) error {
	if a.fleet.cfg.Simulated {
		runner.signal(syscall.SIGUSR2)
	} else if vms := runner.children(); len(vms) > 0 && vms[0].Signal(syscall.SIGSTOP) == nil {
		a.hold()
		_ = vms[0].Signal(syscall.SIGCONT) // its runner may have destroyed it
	}
	return nil
}

func cutFromNATS(a *activeFault, n *Node) error {
	return a.cut(func(l *Link) bool { return l.From == n && slices.Contains(a.fleet.NATS, l.To) })
}

func cutFromRedis(a *activeFault, n *Node) error {
	return a.cut(func(l *Link) bool { return l.From == n && !slices.Contains(a.fleet.NATS, l.To) })
}

// cutFromPeers leaves a store's node reachable only by its clients, who cannot tell that it is stale.
func cutFromPeers(a *activeFault, n *Node) error {
	daemons := slices.Concat(a.fleet.Servers, a.fleet.Runners)
	return a.cut(func(l *Link) bool { return l.From == n || l.To == n && !slices.Contains(daemons, l.From) })
}

// cut cuts links for the fault's time. What they held back then arrives late, or is lost.
func (a *activeFault) cut(match func(*Link) bool) error {
	links := a.fleet.Links(match)
	for _, l := range links {
		l.Cut()
	}
	a.hold()
	for _, l := range links {
		if a.lossy {
			l.Reset()
		}
		l.Heal()
	}
	return nil
}

// resetLinks drops connections again and again, so that some requests lose their replies.
func resetLinks(a *activeFault, n *Node) error {
	const times = 10
	for range times {
		for _, l := range a.fleet.Links(func(l *Link) bool { return l.From == n }) {
			l.Reset()
		}
		Sleep(a.ctx, a.Duration/times)
	}
	return nil
}
