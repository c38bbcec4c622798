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
	From, To *Node

	target string
	nat    *nat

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
	address, l := f.network.address(view, port), f.addLink(from, to, port, translate)
	return address, f.listen(address, func(net.Addr) *Link { return l })
}

func (f *Fleet) addLink(from, to *Node, port int, translate *nat) *Link {
	l := newLink(f.network.home(port), translate)
	l.From, l.To = from, to
	f.links = append(f.links, l)
	return l
}

// listen hands each connection to an address to the link that route picks for its caller.
func (f *Fleet) listen(address string, route func(caller net.Addr) *Link) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	f.listeners = append(f.listeners, listener)
	go accept(listener, route)
	return nil
}

func accept(listener net.Listener, route func(caller net.Addr) *Link) {
	for {
		caller, err := listener.Accept()
		if err != nil {
			return
		}
		l := route(caller.RemoteAddr())
		l.mu.Lock()
		epoch := l.epoch
		l.mu.Unlock()
		go l.carry(epoch, caller)
	}
}

// Links returns the links that match.
func (f *Fleet) Links(match func(*Link) bool) []*Link {
	return slices.DeleteFunc(slices.Clone(f.links), func(l *Link) bool { return !match(l) })
}

func newLink(target string, translate *nat) *Link {
	l := &Link{target: target, nat: translate, connected: make(chan struct{})}
	l.epoch, l.reset = context.WithCancel(context.Background())
	close(l.connected)
	return l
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

// close drops the connections, and any that are still to come.
func (l *Link) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reset()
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
	go func() {
		defer hangUp()
		l.forward(ctx, node, caller)
	}()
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
