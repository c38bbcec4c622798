package network

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"
)

// maxConns counts a connection from its SYN until its last byte is acknowledged.
const maxConns = 512

var errTooManyConns = fmt.Errorf("the task has %d open, the most that a VM may; close some first", maxConns)

// tcpForwarder ends the guest's connections, and continues them from the host.
type tcpForwarder struct {
	link   *link
	egress *egress
	dns    *nameServer

	// netstack is nil until the guest first uses TCP. Many never do, and it
	// costs a goroutine for each of the host's CPUs.
	netstack *netstack
	conns    semaphore
	large    semaphore
	// opening holds the ids of unanswered SYNs, which a guest repeats.
	opening sync.Map
	running sync.WaitGroup
	// held keeps SYNs unanswered around a snapshot.
	held        pauser
	connections connections
	turns       sync.Map // has the *turns of each connection that leads outside
}

func newTCPForwarder(l *link, egress *egress, dns *nameServer) *tcpForwarder {
	return &tcpForwarder{link: l, egress: egress, dns: dns, conns: make(semaphore, maxConns), large: make(semaphore, maxLargeBuffers)}
}

func (f *tcpForwarder) handle(ctx context.Context, packet header.IPv4) {
	if f.netstack == nil {
		if err := f.start(ctx); err != nil {
			f.egress.refusals.report("a TCP connection", err)
			return
		}
	}
	f.netstack.inject(packet)
}

func (f *tcpForwarder) start(ctx context.Context) (err error) {
	if f.netstack, err = newNetstack(ctx, f.link); err != nil {
		return err
	}
	forwarder := tcp.NewForwarder(f.netstack.Stack, smallBuffer, maxConns, func(req *tcp.ForwarderRequest) {
		defer f.running.Done()
		defer f.conns.release()
		f.serve(ctx, req)
	})
	f.netstack.SetTransportProtocolHandler(tcp.ProtocolNumber, func(id stack.TransportEndpointID, pkt *stack.PacketBuffer) bool {
		return f.filter(forwarder, id, pkt)
	})
	return nil
}

// filter sees each segment that belongs to no connection; false answers it with
// a reset. Deciding here means that a refusal costs no goroutine, and that each
// one the forwarder starts is counted before it runs.
func (f *tcpForwarder) filter(forwarder *tcp.Forwarder, id stack.TransportEndpointID, pkt *stack.PacketBuffer) bool {
	const control = header.TCPFlagSyn | header.TCPFlagAck | header.TCPFlagRst | header.TCPFlagFin
	if header.TCP(pkt.TransportHeader().Slice()).Flags()&control != header.TCPFlagSyn {
		return false
	}
	if _, repeated := f.opening.Load(id); repeated {
		return true
	}
	if remote := remoteOf(id); remote != nameServerAddr && !f.egress.permits("tcp", remote) {
		return false
	}
	if !f.conns.tryAcquire() {
		f.egress.refusals.report("a TCP connection", errTooManyConns)
		return false
	}
	f.opening.Store(id, nil)
	f.running.Add(1)
	if forwarder.HandlePacket(id, pkt) {
		return true
	}
	f.running.Done()
	f.opening.Delete(id)
	f.conns.release()
	return false
}

// serve dials before it accepts, so that the guest's connect fails as the host's did.
func (f *tcpForwarder) serve(ctx context.Context, req *tcp.ForwarderRequest) {
	remote := remoteOf(req.ID())
	if remote == nameServerAddr {
		if guest, ok := f.accept(ctx, req); ok {
			defer guest.release()
			f.dns.serveStream(guest)
		}
		return
	}
	c := &inspection{egress: f.egress, dst: onHost(remote)}
	defer c.dropHost()
	if !f.egress.proxy.mayCarry(c.dst, f.egress.secrets()) && c.dial(ctx) != nil {
		f.complete(req, true)
		return
	}
	_ = f.held.waitResumed(ctx) // if the stack is closing, so is the handshake
	defer f.connections.add(Connection{req.ID().RemotePort, remote})()
	var ok bool
	if c.guest, ok = f.accept(ctx, req); ok {
		defer c.guest.release()
		defer f.egress.track(remote, c.guest.abort)()
		defer f.watchTurns(c.guest)()
		c.serve()
	}
}

func (f *tcpForwarder) accept(ctx context.Context, req *tcp.ForwarderRequest) (*guestConn, bool) {
	events := new(waiter.Queue)
	endpoint, err := req.CreateEndpoint(events)
	f.complete(req, err != nil)
	if err != nil {
		return nil, false
	}
	return newGuestConn(ctx, endpoint, events, f.large), true
}

func (f *tcpForwarder) complete(req *tcp.ForwarderRequest, sendReset bool) {
	id := req.ID()
	req.Complete(sendReset)
	f.opening.Delete(id)
}

// close waits for all connections, once their context has ended.
func (f *tcpForwarder) close() {
	if f.netstack == nil {
		return
	}
	defer f.netstack.Destroy()
	done := make(chan struct{})
	go func() {
		f.running.Wait()
		close(done)
	}()
	// Only an abort ends a handshake, and one may begin just after the loop has passed.
	for {
		for _, endpoint := range f.netstack.RegisteredEndpoints() {
			endpoint.Abort()
		}
		select {
		case <-done:
			return
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// remoteOf gives the address that the guest dialled, which netstack sees as its local address.
func remoteOf(id stack.TransportEndpointID) netip.AddrPort {
	return netip.AddrPortFrom(fromTCPIP(id.LocalAddress), id.LocalPort)
}
