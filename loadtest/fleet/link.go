package fleet

import (
	"bytes"
	"context"
	"crypto/tls"
	"net"
	"slices"
	"sync"
)

// Link is a proxy that carries one caller's connections to one node.
type Link struct {
	// From is nil for the link that Redis's peers share.
	From, To *Node

	listener net.Listener
	target   string
	nat      *nat
	serving  sync.WaitGroup

	mu sync.Mutex
	// connected is closed unless the link is cut.
	connected chan struct{}
	// epoch ends at each reset, and takes its connections along.
	epoch context.Context
	reset context.CancelFunc
}

// nat opens a link's TLS and translates an address in the replies. A Sentinel
// names the primary as it sees it, and each caller must go by its own view.
type nat struct {
	tls      *tls.Config
	from, to string
}

// link lets from reach a port of to, through a view, and returns the address to dial.
func (f *Fleet) link(from, to *Node, view, port int, translate *nat) (string, error) {
	address := f.network.address(view, port)
	l, err := newLink(address, f.network.home(port), translate)
	if err != nil {
		return "", err
	}
	l.From, l.To = from, to
	f.links = append(f.links, l)
	return address, nil
}

// Links returns the links that match.
func (f *Fleet) Links(match func(*Link) bool) []*Link {
	return slices.DeleteFunc(slices.Clone(f.links), func(l *Link) bool { return !match(l) })
}

func newLink(address, target string, translate *nat) (*Link, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	l := &Link{listener: listener, target: target, nat: translate, connected: make(chan struct{})}
	l.epoch, l.reset = context.WithCancel(context.Background())
	close(l.connected)
	l.serving.Go(l.accept)
	return l, nil
}

// Cut stops all traffic without notice to either side. As on a real network,
// what was sent meanwhile arrives late, once the link is healed.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if isClosed(l.connected) {
		l.connected = make(chan struct{})
	}
}

// Heal ends a Cut.
func (l *Link) Heal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !isClosed(l.connected) {
		close(l.connected)
	}
}

// Reset drops the connections, and whatever is in flight on them.
func (l *Link) Reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reset()
	l.epoch, l.reset = context.WithCancel(context.Background())
}

func (l *Link) close() error {
	err := l.listener.Close()
	l.mu.Lock()
	l.reset()
	l.mu.Unlock()
	l.serving.Wait()
	return err
}

func (l *Link) accept() {
	for {
		caller, err := l.listener.Accept()
		if err != nil {
			return
		}
		l.mu.Lock()
		epoch := l.epoch
		l.mu.Unlock()
		l.serving.Go(func() { l.carry(epoch, caller) })
	}
}

// carry joins a caller to the node. Any failure shows to both as a closed connection.
func (l *Link) carry(epoch context.Context, caller net.Conn) {
	ctx, hangUp := context.WithCancel(epoch)
	defer hangUp()
	closeWith(ctx, caller)
	if !l.await(ctx) {
		return
	}
	node, err := new(net.Dialer).DialContext(ctx, "tcp", l.target)
	if err != nil {
		return
	}
	closeWith(ctx, node)
	if l.nat != nil {
		config := l.nat.tls.Clone()
		config.ServerName, _, _ = net.SplitHostPort(l.target) // it was just dialled
		caller, node = tls.Server(caller, config), translated{tls.Client(node, config), l.nat}
	}
	l.serving.Go(func() {
		defer hangUp()
		l.forward(ctx, node, caller)
	})
	l.forward(ctx, caller, node)
}

func (l *Link) forward(ctx context.Context, to, from net.Conn) {
	buf := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buf)
		if !l.await(ctx) {
			return
		}
		if _, err := to.Write(buf[:n]); err != nil || readErr != nil {
			return
		}
	}
}

// await waits out a cut, and reports whether the connection is still open.
func (l *Link) await(ctx context.Context) bool {
	l.mu.Lock()
	connected := l.connected
	l.mu.Unlock()
	select {
	case <-connected:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// translated relies on a Sentinel's reply fitting one TLS record, and so one Read.
type translated struct {
	net.Conn
	*nat
}

func (t translated) Read(p []byte) (int, error) {
	n, err := t.Conn.Read(p)
	return copy(p, bytes.ReplaceAll(p[:n], []byte(t.from), []byte(t.to))), err
}

func closeWith(ctx context.Context, conn net.Conn) {
	context.AfterFunc(ctx, func() { _ = conn.Close() })
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
