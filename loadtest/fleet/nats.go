package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const natsNodes = 3

// A node advertises nothing that works, to clients or to its peers, since
// whoever learned its home address could go around the links.
const natsConfig = `server_name: %[1]s
listen: %[2]q
http: %[3]q
jetstream { store_dir: %[4]q, max_file_store: 64GB, sync_interval: always }
authorization { user: rekindle, password: %[5]q, timeout: 10 }
tls { cert_file: %[6]q, key_file: %[7]q, timeout: 10 }
cluster {
  name: fleet
  listen: %[8]q
  advertise: %[9]q
  no_advertise: true
  authorization { user: route, password: %[5]q, timeout: 10 }
  tls { cert_file: %[6]q, key_file: %[7]q, ca_file: %[6]q, timeout: 10 }
  routes: [%[10]s]
}
`

func (f *Fleet) planNATS() error {
	for i := range natsNodes {
		f.NATS = append(f.NATS, f.newNode("nats", i, natsPort))
	}
	for i, n := range f.NATS {
		routes, err := f.routes(i)
		if err != nil {
			return err
		}
		monitor := f.network.home(monitorPort + i)
		path, err := n.configure("nats.conf", fmt.Sprintf(natsConfig,
			n.Name, f.network.home(n.port), monitor, n.Dir, f.password, f.keys.certFile, f.keys.keyFile,
			f.network.home(routePort+i), f.network.address(firstNATSHost+i, routePort+i), strings.Join(routes, ", ")))
		if err != nil {
			return err
		}
		n.args = []string{filepath.Join(f.cfg.Programs, "nats-server"), "-c", path}
		n.ready = func(ctx context.Context, _ string) error { return healthy(ctx, "http://"+monitor+"/healthz") }
	}
	return nil
}

func (f *Fleet) routes(from int) (urls []string, err error) {
	for to, peer := range f.NATS {
		if to == from {
			continue
		}
		address, err := f.link(f.NATS[from], peer, firstNATSHost+from, routePort+to, nil)
		if err != nil {
			return nil, err
		}
		urls = append(urls, fmt.Sprintf(`"nats-route://route:%s@%s"`, f.password, address))
	}
	return urls, nil
}

// awaitNATS returns once every node's copy of every stream is current.
func (f *Fleet) awaitNATS(ctx context.Context) (err error) {
	for _, n := range f.NATS {
		err = errors.Join(err, poll(ctx, n.Name, func(ctx context.Context) error { return n.ready(ctx, "") }))
	}
	return err
}

func healthy(ctx context.Context, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return err
	}
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", resp.Status, body)
	}
	return errors.Join(err, resp.Body.Close())
}

func (f *Fleet) natsURL(addresses []string) string {
	prefix := "tls://rekindle:" + f.password + "@"
	return prefix + strings.Join(addresses, ","+prefix)
}

// JetStream connects to the cluster directly, as a publisher would. The caller
// closes the connection.
func (f *Fleet) JetStream() (jetstream.JetStream, error) {
	conn, err := nats.Connect(f.natsURL(f.homes(f.NATS)), nats.Secure(f.keys.tls), nats.RetryOnFailedConnect(true),
		nats.MaxReconnects(-1), nats.ReconnectWait(250*time.Millisecond), nats.PingInterval(2*time.Second))
	if err != nil {
		return nil, fmt.Errorf("connect to the fleet's NATS: %w", err)
	}
	return jetstream.New(conn)
}
