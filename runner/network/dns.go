package network

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"sync"

	"github.com/miekg/dns"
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
	out     *outside
	queries slots
	running sync.WaitGroup
}

func newNameServer(l *link, out *outside) *nameServer {
	return &nameServer{link: l, out: out, queries: make(slots, maxQueries)}
}

// handle answers a query over UDP. One too many is dropped, and its sender tries again.
func (s *nameServer) handle(ctx context.Context, d datagram) {
	if len(d.payload) > maxQuerySize || !s.takeSlot() {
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
		if err != nil || !s.takeSlot() {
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

func (s *nameServer) takeSlot() bool {
	ok := s.queries.tryTake()
	if !ok {
		s.out.refusals.report("a lookup", errTooManyQueries)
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
