package fleet

import (
	"context"
	crand "crypto/rand"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/client"
)

func (f *Fleet) planDaemons() error {
	if most := lastHost - firstOwnHost + 1; f.cfg.Servers+f.cfg.Runners > most {
		return fmt.Errorf("a fleet has at most %d servers and runners", most)
	}
	keyFile := filepath.Join(f.cfg.Dir, "rekindle.key")
	if err := os.WriteFile(keyFile, []byte(crand.Text()+crand.Text()), 0o600); err != nil {
		return err
	}
	for i := range f.cfg.Servers {
		n := f.newNode("server", i, serverPort)
		tokens, err := n.configure("tokens", "admin "+f.password+"\n")
		if err != nil {
			return err
		}
		n.args = []string{filepath.Join(f.cfg.Programs, "rekindle"), "server", "--listen", f.network.home(n.port), "--token-file", tokens, "--key-file", keyFile}
		n.args = append(n.args, f.cfg.ServerFlags...)
		n.ready = printed("HTTP  http")
		f.Servers = append(f.Servers, n)
	}
	for i := range f.cfg.Runners {
		n := f.newNode("runner", i, 0)
		n.args = slices.Concat(f.cfg.Runner, []string{"--name", n.Name, "--dir", n.Dir, "--key-file", keyFile})
		n.ready = printed("runner ready")
		f.Runners = append(f.Runners, n)
	}
	for i, n := range slices.Concat(f.Servers, f.Runners) {
		if err := f.connect(n, firstOwnHost+i); err != nil {
			return err
		}
	}
	return nil
}

func printed(text string) func(context.Context, string) error {
	return func(_ context.Context, log string) error {
		if !strings.Contains(log, text) {
			return fmt.Errorf("it has not printed %q", text)
		}
		return nil
	}
}

// connect gives a daemon its own links to the stores, and the flags that use them.
func (f *Fleet) connect(n *Node, view int) (err error) {
	linkAll := func(targets []*Node, translate *nat) (addresses []string) {
		for _, to := range targets {
			address, linkErr := f.link(n, to, view, to.port, translate)
			addresses, err = append(addresses, address), errors.Join(err, linkErr)
		}
		return addresses
	}
	linkAll(f.Redis, nil)
	sentinels := linkAll(f.Sentinels, &nat{tls: f.keys.tls, from: f.network.host(redisPeersHost), to: f.network.host(view)})
	n.args = append(n.args, f.storeFlags(linkAll(f.NATS, nil), sentinels)...)
	return err
}

// StoreFlags returns the flags with which a program that the fleet does not run reaches its stores.
func (f *Fleet) StoreFlags() []string {
	return f.storeFlags(f.homes(f.NATS), f.homes(f.Sentinels))
}

func (f *Fleet) storeFlags(nats, sentinels []string) []string {
	return []string{"--store-ca", f.keys.certFile, "--nats-url", f.natsURL(nats), "--redis-url", f.redisURL(sentinels)}
}

func (f *Fleet) homes(nodes []*Node) (addresses []string) {
	for _, n := range nodes {
		addresses = append(addresses, f.network.home(n.port))
	}
	return addresses
}

// Client returns a client whose every request goes to a server picked at random,
// as through a load balancer, and which waits out any outage that a fault causes.
func (f *Fleet) Client() (*client.Client, error) { return f.ClientWithout(nil) }

// ClientWithout is [Fleet.Client] through a load balancer that knows that a host is down.
func (f *Fleet) ClientWithout(down Host) (*client.Client, error) {
	servers := slices.DeleteFunc(slices.Clone(f.Servers), func(n *Node) bool { return slices.Contains(down, n) })
	transport := balancer{f, servers, &http.Transport{ResponseHeaderTimeout: 15 * time.Second, IdleConnTimeout: 10 * time.Second, MaxIdleConnsPerHost: 32}}
	return client.New("http://"+f.network.home(serverPort),
		client.WithToken(f.password), client.WithPatience(5*time.Minute), client.WithHTTPClient(&http.Client{Transport: transport}))
}

type balancer struct {
	fleet   *Fleet
	servers []*Node
	next    http.RoundTripper
}

func (b balancer) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.URL.Host = b.fleet.network.home(b.servers[rand.N(len(b.servers))].port)
	return b.next.RoundTrip(req)
}
