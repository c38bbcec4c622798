package network

import (
	"cmp"
	"io"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rekindle-vm/rekindle/schemas"
)

// maxNames is how many addresses the names are remembered of.
const maxNames = 1024

// traffic counts what a guest exchanges with each host. The zero value is empty.
type traffic struct {
	mu     sync.Mutex
	meters map[hostPort]*meter
	// names has the name that each address was last given out for.
	names map[netip.Addr]string
}

type hostPort struct {
	host string
	port uint16
}

type meter struct {
	sent, received atomic.Int64
	// These are guarded by traffic.mu.
	connections int64
	secrets     map[string]bool
}

func (t *traffic) noteName(name string, addr netip.Addr) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.names == nil || len(t.names) == maxNames {
		t.names = map[netip.Addr]string{}
	}
	t.names[addr] = name
}

// open counts a connection, under the name that it has given if it has.
func (t *traffic) open(name string, dst netip.AddrPort) *meter {
	t.mu.Lock()
	defer t.mu.Unlock()
	m := t.meterOf(hostPort{cmp.Or(name, t.names[dst.Addr()], ruleFor(netip.AddrPortFrom(dst.Addr(), anyPort))), dst.Port()}, schemas.MaxHosts)
	m.connections++
	return m
}

func (t *traffic) noteSecret(secret, host string, port uint16) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.meterOf(hostPort{host, port}, schemas.MaxHostsWithSecrets).secrets[secret] = true
}

func (t *traffic) meterOf(s hostPort, limit int) *meter {
	if t.meters == nil {
		t.meters = map[hostPort]*meter{}
	}
	if t.meters[s] == nil && len(t.meters) >= limit {
		s = hostPort{host: schemas.OtherHosts}
	}
	if t.meters[s] == nil {
		t.meters[s] = &meter{secrets: map[string]bool{}}
	}
	return t.meters[s]
}

// total is in the order of the hosts' names.
func (t *traffic) total() (total schemas.Traffic) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for s, m := range t.meters {
		total.Hosts = append(total.Hosts, schemas.HostTraffic{
			Host: s.host, Port: int(s.port), Connections: m.connections,
			SentBytes: m.sent.Load(), ReceivedBytes: m.received.Load(), Secrets: slices.Sorted(maps.Keys(m.secrets)),
		})
	}
	slices.SortFunc(total.Hosts, func(a, b schemas.HostTraffic) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Port, b.Port))
	})
	return total
}

// counted adds up what is read.
type counted struct {
	io.Reader
	total *atomic.Int64
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.total.Add(int64(n))
	return n, err
}
