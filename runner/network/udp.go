package network

import (
	"context"
	"errors"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/header"
)

const (
	maxFlows = 256
	flowIdle = 2 * time.Minute
)

// udpForwarder gives each route of the guest's a connected socket on the host,
// so only the peer that the guest wrote to can answer. Datagrams go straight
// between link and socket: netstack would add only a queue for each flow.
type udpForwarder struct {
	link   *link
	egress *egress

	mu      sync.Mutex
	flows   map[route]*flow
	running sync.WaitGroup
}

type flow struct {
	route
	conn net.Conn
	// quote is from the first datagram, for telling the guest of a closed port.
	quote    quote
	cancel   context.CancelFunc
	lastSent time.Time
	meter    *meter
}

func newUDPForwarder(l *link, egress *egress) *udpForwarder {
	return &udpForwarder{link: l, egress: egress, flows: map[route]*flow{}}
}

func (f *udpForwarder) handle(ctx context.Context, d datagram) {
	if f.egress.paused() {
		return
	}
	f.mu.Lock()
	fl := f.flows[d.route]
	f.mu.Unlock()
	if fl == nil {
		if fl = f.open(ctx, d); fl == nil {
			f.link.sendUnreachable(ctx, d.quote, header.ICMPv4PortUnreachable)
			return
		}
	}
	fl.lastSent = time.Now()
	fl.meter.sent.Add(int64(len(d.payload)))
	if err := fl.send(d.payload); errors.Is(err, syscall.ECONNREFUSED) {
		f.link.sendUnreachable(ctx, d.quote, header.ICMPv4PortUnreachable)
	}
}

// open starts a flow, or returns nil if the policy refuses it or the dial fails.
func (f *udpForwarder) open(ctx context.Context, d datagram) *flow {
	if !f.egress.permits("udp", d.remote) {
		return nil
	}
	conn, err := f.egress.dial(ctx, "udp", d.remote)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	fl := &flow{route: d.route, conn: conn, quote: d.quote, cancel: cancel, meter: f.egress.traffic.open("", onHost(d.remote))}
	f.add(fl)
	f.running.Go(func() {
		defer cancel()
		f.forwardReplies(ctx, fl)
	})
	f.running.Go(func() {
		defer f.egress.track(d.remote, fl.close)()
		<-ctx.Done()
		f.remove(fl)
	})
	return fl
}

// add makes room by ending the stalest flow. UDP has no close, so most are
// finished exchanges, and a live one starts again with its next datagram.
func (f *udpForwarder) add(fl *flow) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.flows) >= maxFlows {
		stalest := slices.MinFunc(slices.Collect(maps.Values(f.flows)), func(a, b *flow) int { return a.lastSent.Compare(b.lastSent) })
		delete(f.flows, stalest.route)
		stalest.close()
	}
	f.flows[fl.route] = fl
}

func (f *udpForwarder) remove(fl *flow) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.flows[fl.route] == fl {
		delete(f.flows, fl.route)
		fl.close()
	}
}

func (f *udpForwarder) forwardReplies(ctx context.Context, fl *flow) {
	// The spare byte shows a datagram that was too long, and so cut short.
	buf := make([]byte, maxDatagram+1)
	for fl.keepAlive() == nil {
		n, err := fl.conn.Read(buf)
		paused := f.egress.paused()
		switch {
		case f.egress.waitResumed(ctx) != nil:
			return
		case err == nil:
			if fl.meter.received.Add(int64(n)); n <= maxDatagram {
				f.link.sendDatagram(ctx, fl.route, buf[:n])
			}
		case errors.Is(err, syscall.ECONNREFUSED):
			f.link.sendUnreachable(ctx, fl.quote, header.ICMPv4PortUnreachable)
		case errors.Is(err, os.ErrDeadlineExceeded) && paused:
			// The guest had no chance to use the flow.
		default:
			return
		}
	}
}

func (fl *flow) send(payload []byte) error {
	if err := fl.keepAlive(); err != nil {
		return err
	}
	_, err := fl.conn.Write(payload)
	return err
}

func (fl *flow) keepAlive() error { return fl.conn.SetReadDeadline(time.Now().Add(flowIdle)) }

func (fl *flow) close() {
	fl.cancel()
	_ = fl.conn.Close() // a datagram socket has nothing to flush
}
