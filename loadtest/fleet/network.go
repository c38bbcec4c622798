package fleet

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

// network is a random /24 of loopback, so that fleets run side by side and a
// node that restarts finds its port still free.
//
// Every node listens at the home address, on a port of its own. Whoever calls
// it does so through a view: another address, at which a [Link] listens on that
// same port. So each caller's links can be cut apart from the others'.
type network string

// The last bytes of the addresses. All have three digits, so that one address
// can replace another in a reply whose length is fixed.
const (
	homeHost       = 100
	redisPeersHost = 101 // the view that Redis nodes and Sentinels share
	firstNATSHost  = 102
	firstRedisHost = 131 // what Redis nodes and Sentinels call from
	firstOwnHost   = 110 // the daemons' views
	lastHost       = 130
)

// The first port of each kind of node.
const (
	natsPort     = 24220
	routePort    = 24230
	monitorPort  = 24240
	redisPort    = 24250
	sentinelPort = 24260
	serverPort   = 24300
)

func newNetwork() network {
	return network(fmt.Sprintf("127.%d.%d.", 1+rand.N(254), rand.N(256)))
}

func (n network) host(last int) string { return string(n) + strconv.Itoa(last) }

func (n network) address(last, port int) string {
	return net.JoinHostPort(n.host(last), strconv.Itoa(port))
}

func (n network) home(port int) string { return n.address(homeHost, port) }

func (n network) hosts() (ips []net.IP) {
	for last := homeHost; last <= lastHost; last++ {
		ips = append(ips, net.ParseIP(n.host(last)))
	}
	return ips
}
