package schemas

import (
	"cmp"
	"slices"
)

// A record of traffic names so many hosts, and counts the rest as [OtherHosts].
// Those that got a secret have room of their own, which a guest cannot fill with others.
const (
	MaxHosts            = 200
	MaxHostsWithSecrets = MaxHosts + 56
	// OtherHosts is no valid host name.
	OtherHosts = "(others)"
)

// Traffic is what a task or a sandbox has sent and received, over all its attempts.
type Traffic struct {
	Hosts []HostTraffic `json:"hosts" doc:"The busiest first. After 200, the rest are added up as (others)."`
}

// HostTraffic is the traffic with one port of one host.
type HostTraffic struct {
	Host          string   `json:"host" doc:"The name that the guest asked for, or else an address."`
	Port          int      `json:"port"`
	Connections   int64    `json:"connections" doc:"TCP connections and UDP flows."`
	SentBytes     int64    `json:"sent_bytes"`
	ReceivedBytes int64    `json:"received_bytes"`
	Secrets       []string `json:"secrets,omitempty" doc:"The names of those whose values were sent to it."`
}

// Plus returns the sum of two records, within the limits of one.
func (t Traffic) Plus(more Traffic) Traffic {
	sum := Traffic{Hosts: []HostTraffic{}}
	for _, h := range slices.Concat(t.Hosts, more.Hosts) {
		find := func() int {
			return slices.IndexFunc(sum.Hosts, func(known HostTraffic) bool { return known.Host == h.Host && known.Port == h.Port })
		}
		if n := len(sum.Hosts); find() < 0 && (n >= MaxHostsWithSecrets || n >= MaxHosts && len(h.Secrets) == 0) {
			h.Host, h.Port = OtherHosts, 0
		}
		if find() < 0 {
			sum.Hosts = append(sum.Hosts, HostTraffic{Host: h.Host, Port: h.Port})
		}
		sum.Hosts[find()].add(h)
	}
	slices.SortStableFunc(sum.Hosts, func(a, b HostTraffic) int {
		return cmp.Compare(b.SentBytes+b.ReceivedBytes, a.SentBytes+a.ReceivedBytes)
	})
	return sum
}

func (h *HostTraffic) add(more HostTraffic) {
	h.Connections, h.SentBytes, h.ReceivedBytes = h.Connections+more.Connections, h.SentBytes+more.SentBytes, h.ReceivedBytes+more.ReceivedBytes
	h.Secrets = slices.Compact(slices.Sorted(slices.Values(append(h.Secrets, more.Secrets...))))
}
