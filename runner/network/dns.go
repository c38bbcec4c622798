package network

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"

	"github.com/miekg/dns"

	"github.com/rekindle-vm/rekindle/runner/network/web"
)

const (
	maxQueries   = 128
	maxQuerySize = 1232
	// maxAnswers keeps a reply for the longest name within the 512 bytes that every client takes.
	maxAnswers = 15
	answerTTL  = 30 // seconds; the host's resolver does not pass on the real one
)

var (
	nameServerAddr    = netip.AddrPortFrom(Gateway, 53)
	errTooManyQueries = fmt.Errorf("the task has %d under way, the most that a VM may; look up fewer names at once", maxQueries)
)

// nameServer is the guest's resolver. It forwards no message: only an allowed
// name goes out, and only allowed addresses come back.
type nameServer struct {
	link    *link
	egress  *egress
	queries semaphore
	running sync.WaitGroup
}

func newNameServer(l *link, egress *egress) *nameServer {
	return &nameServer{link: l, egress: egress, queries: make(semaphore, maxQueries)}
}

// handle answers a query over UDP. One too many is dropped, and its sender tries again.
func (s *nameServer) handle(ctx context.Context, d datagram) {
	if len(d.payload) > maxQuerySize || !s.acquire() {
		return
	}
	query := bytes.Clone(d.payload)
	s.running.Go(func() {
		defer s.queries.release()
		if reply, err := s.answer(ctx, query); err == nil {
			s.link.sendDatagram(ctx, d.route, reply)
		}
	})
}

// serveStream answers queries over TCP, one at a time.
func (s *nameServer) serveStream(guest *guestConn) {
	conn := dns.Conn{Conn: guest}
	buf := make([]byte, maxQuerySize)
	for {
		n, err := conn.Read(buf)
		if errors.Is(err, io.EOF) && guest.CloseWrite() == nil {
			guest.awaitClose()
		}
		if err != nil || !s.acquire() {
			return
		}
		reply, err := s.answer(guest.ctx, buf[:n])
		s.queries.release()
		if err != nil {
			return
		}
		if _, err := conn.Write(reply); err != nil {
			return
		}
	}
}

func (s *nameServer) acquire() bool {
	ok := s.queries.tryAcquire()
	if !ok {
		s.egress.refusals.report("a lookup", errTooManyQueries)
	}
	return ok
}

func (s *nameServer) answer(ctx context.Context, packed []byte) ([]byte, error) {
	var query, reply dns.Msg
	if err := query.Unpack(packed); err != nil {
		return nil, fmt.Errorf("parse query: %w", err)
	}
	reply.SetReply(&query)
	reply.RecursionAvailable, reply.Compress = true, true
	switch {
	case query.Response || len(query.Question) != 1:
		reply.Rcode = dns.RcodeFormatError
	case query.Opcode != dns.OpcodeQuery || query.Question[0].Qclass != dns.ClassINET:
		reply.Rcode = dns.RcodeNotImplemented
	default:
		question := query.Question[0]
		var addrs []netip.Addr
		addrs, reply.Rcode = s.resolve(ctx, question)
		for _, addr := range addrs {
			head := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: answerTTL}
			reply.Answer = append(reply.Answer, &dns.A{Hdr: head, A: addr.AsSlice()})
		}
	}
	return reply.Pack()
}

var (
	errBadName       = errors.New("a host name has only letters, digits, hyphens and underscores between its dots")
	errOnlyAddresses = errors.New("the VM's name server gives only IPv4 addresses, whatever the policy")
	errOtherLoopback = errors.New("of the host's loopback, a VM can reach only 127.0.0.1")
)

// resolve gives addresses and a response code. A refusal is NXDOMAIN, which
// fails at once; clients take REFUSED as a reason to wait and try again.
func (s *nameServer) resolve(ctx context.Context, question dns.Question) ([]netip.Addr, int) {
	name := strings.ToLower(strings.TrimSuffix(question.Name, "."))
	if question.Qtype == dns.TypePTR {
		return nil, dns.RcodeNameError // many programs make these by themselves, so do not report them
	}
	if !web.ValidName(name) {
		s.egress.refusals.report("a lookup of a malformed name", errBadName)
		return nil, dns.RcodeNameError
	}
	if err := s.checkName(name); err != nil {
		s.egress.refusals.report("a lookup of "+name, err)
		return nil, dns.RcodeNameError
	}
	switch question.Qtype {
	case dns.TypeA:
		return s.addresses(ctx, name)
	case dns.TypeAAAA, dns.TypeHTTPS, dns.TypeSVCB: // clients ask for these along with A, and work without them
	default:
		s.egress.refusals.report(fmt.Sprintf("a lookup of the %s records of %s", dns.Type(question.Qtype), name), errOnlyAddresses)
	}
	return nil, dns.RcodeSuccess
}

func (s *nameServer) checkName(name string) error {
	if name == HostName { // needs no query, and a range can allow it too
		return s.egress.policy.Load().admit(name, loopback)
	}
	return s.egress.policy.Load().checkName(name)
}

func (s *nameServer) addresses(ctx context.Context, name string) ([]netip.Addr, int) {
	found, err := s.egress.lookup(ctx, name)
	if err != nil && s.egress.proxy.trusted() && s.egress.proxy.choose(name, httpsPort, true) != nil {
		return []netip.Addr{ProxyAlias}, dns.RcodeSuccess
	} else if err != nil {
		return nil, rcodeOf(err)
	}
	var (
		allowed []netip.Addr
		refusal error
	)
	for _, addr := range found {
		if addr = addr.Unmap(); !addr.Is4() || len(allowed) == maxAnswers {
			continue
		}
		if inGuest, err := s.admit(name, addr); err != nil {
			refusal = fmt.Errorf("it resolves to %s, and %w", addr, err)
		} else {
			allowed = append(allowed, inGuest)
			s.egress.noteName(name, addr)
		}
	}
	if len(allowed) == 0 && refusal != nil {
		s.egress.refusals.report("a lookup of "+name, refusal)
		return nil, dns.RcodeNameError
	}
	return allowed, dns.RcodeSuccess
}

// admit gives an allowed address as the guest must dial it.
func (s *nameServer) admit(name string, addr netip.Addr) (netip.Addr, error) {
	switch {
	case addr == loopback:
		return HostAlias, s.egress.policy.Load().admit(name, addr)
	case addr.IsLoopback():
		return addr, errOtherLoopback
	}
	return addr, s.egress.policy.Load().admit(name, addr)
}

func rcodeOf(err error) int {
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok && dnsErr.IsNotFound {
		return dns.RcodeNameError
	}
	if _, ok := errors.AsType[*net.AddrError](err); ok { // the name has only IPv6 addresses
		return dns.RcodeSuccess
	}
	return dns.RcodeServerFailure
}
