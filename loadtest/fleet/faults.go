package fleet

import (
	"context"
	"slices"
	"syscall"
)

// part is the part of the fleet that a fault strikes. Each has one fault at a
// time, which is as many as its replication promises to survive.
type part int

const (
	runners part = iota
	servers
	natsCluster
	redisGroup
	parts
)

// kind is one way to break the fleet. Its strike returns once the damage is undone.
type kind struct {
	name   string
	part   part
	weight int
	// lethal says that the victim's process ends.
	lethal bool
	victim func(s *strike) (*Node, error)
	strike func(s *strike, victim *Node) error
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
}

// strike is a fault under way.
type strike struct {
	Fault
	ctx   context.Context
	fleet *Fleet
	// spared are never the victim of a lethal fault.
	spared []*Node
}

func (s *strike) last() { sleep(s.ctx, s.Lasts) }

func (s *strike) pick(nodes []*Node) *Node {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return s.kind.lethal && slices.Contains(s.spared, n) })
	return nodes[s.dice%len(nodes)]
}

func anyRunner(s *strike) (*Node, error) { return s.pick(s.fleet.Runners), nil }
func anyServer(s *strike) (*Node, error) { return s.pick(s.fleet.Servers), nil }
func anyNATS(s *strike) (*Node, error)   { return s.pick(s.fleet.NATS), nil }
func primary(s *strike) (*Node, error)   { return s.fleet.Primary(s.ctx) }

func kill(s *strike, n *Node) error {
	n.Kill()
	s.last()
	return n.Start(s.ctx)
}

func drain(s *strike, n *Node) error {
	n.Stop(s.ctx)
	return n.Start(s.ctx)
}

func freeze(s *strike, n *Node) error {
	n.Freeze()
	s.last()
	n.Thaw()
	return nil
}

func killVM(s *strike, runner *Node) error {
	if s.fleet.cfg.Simulated {
		runner.signal(syscall.SIGUSR1)
	} else if vms := runner.children(); len(vms) > 0 {
		_ = vms[0].Kill() // it may have ended already
	}
	return nil
}

func freezeVM(s *strike, runner *Node) error {
	if s.fleet.cfg.Simulated {
		runner.signal(syscall.SIGUSR2)
	} else if vms := runner.children(); len(vms) > 0 && vms[0].Signal(syscall.SIGSTOP) == nil {
		s.last()
		_ = vms[0].Signal(syscall.SIGCONT) // its runner may have destroyed it
	}
	return nil
}

func cutFromNATS(s *strike, n *Node) error {
	return s.cut(func(l *Link) bool { return l.From == n && slices.Contains(s.fleet.NATS, l.To) })
}

func cutFromRedis(s *strike, n *Node) error {
	return s.cut(func(l *Link) bool { return l.From == n && !slices.Contains(s.fleet.NATS, l.To) })
}

// cutFromPeers leaves a store's node to its clients, who cannot tell that it is stale.
func cutFromPeers(s *strike, n *Node) error {
	return s.cut(func(l *Link) bool {
		return l.From == n || l.To == n && (l.From == nil || slices.Contains(s.fleet.NATS, l.From))
	})
}

// cut cuts links for the fault's time. What they held back then arrives late, or is lost.
func (s *strike) cut(match func(*Link) bool) error {
	links := s.fleet.Links(match)
	for _, l := range links {
		l.Cut()
	}
	s.last()
	for _, l := range links {
		if s.lossy {
			l.Reset()
		}
		l.Mend()
	}
	return nil
}

// resetLinks drops connections again and again, so that some requests lose their replies.
func resetLinks(s *strike, n *Node) error {
	const times = 10
	for range times {
		for _, l := range s.fleet.Links(func(l *Link) bool { return l.From == n }) {
			l.Reset()
		}
		sleep(s.ctx, s.Lasts/times)
	}
	return nil
}
