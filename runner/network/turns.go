package network

import (
	"sync"
	"time"
)

const (
	// maxReplyWait is how long after the guest has spoken a reply is still expected.
	maxReplyWait = 15 * time.Minute
	// A TLS record of up to maxControlRecord bytes is taken for one of HTTP/2's pings and acknowledgements.
	maxControlRecord = 64
	// What a TLS server sends right after the handshake is taken for session tickets, if it is this small.
	maxTickets = 1 << 10

	tlsHandshake, tlsData = 22, 23
)

// turns guesses whether the guest awaits a reply on a connection, from who spoke last.
type turns struct {
	mu sync.Mutex
	// first and last are when anything was said. flights counts the changes of speaker.
	first, last time.Time
	flights     int
	asked, tls  bool
	// ticketsBy is when session tickets would have come.
	ticketsBy time.Time
}

func (t *turns) note(data []byte, fromGuest bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	switch {
	case len(data) == 0, t.tls && data[0] == tlsData && len(data) <= maxControlRecord:
		return
	case t.first.IsZero():
		t.first, t.tls = now, fromGuest && data[0] == tlsHandshake
	case !fromGuest && len(data) <= maxTickets && now.Before(t.ticketsBy):
		return
	}
	if fromGuest != t.asked {
		if t.flights++; t.tls && t.flights == 3 { // the guest ends the handshake, which took at least a round trip
			t.ticketsBy = now.Add(2 * now.Sub(t.first))
		}
	}
	t.asked, t.last = fromGuest, now
}

func (t *turns) awaitsReply(since time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.last.After(since) || t.asked && time.Since(t.last) < maxReplyWait
}

func (c *guestConn) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	c.turns.note(p[:n], true)
	return n, err
}

// watchTurns has a connection count for [Stack.AwaitsReply], until stop.
func (f *tcpForwarder) watchTurns(c *guestConn) (stop func()) {
	f.turns.Store(&c.turns, nil)
	return func() { f.turns.Delete(&c.turns) }
}

// AwaitsReply reports whether an open connection has been used since a time, or seems to wait for an answer.
func (s *Stack) AwaitsReply(since time.Time) bool {
	for t := range s.tcp.turns.Range {
		if t.(*turns).awaitsReply(since) {
			return true
		}
	}
	return false
}
