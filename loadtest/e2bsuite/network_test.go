package e2bsuite

import (
	"net"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

const domain = "e2b.test"

var loopback = net.IPv4(127, 0, 0, 1)

// raiseLoopback is needed because a new network namespace has even that interface down.
func raiseLoopback(t *testing.T) {
	t.Helper()
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	defer func() { check(t, unix.Close(socket)) }()
	request, err := unix.NewIfreq("lo")
	check(t, err)
	request.SetUint16(unix.IFF_UP)
	check(t, unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
}

// serveDNS makes every name in the domain resolve to loopback, and no other name resolve.
func serveDNS(t *testing.T) {
	t.Helper()
	conn, err := net.ListenPacket("udp", "127.0.0.1:53")
	check(t, err)
	started := make(chan struct{})
	server := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(answer), NotifyStartedFunc: func() { close(started) }}
	go func() { _ = server.ActivateAndServe() }() // it ends at Shutdown
	<-started
	t.Cleanup(func() { check(t, server.Shutdown()) })

	cover(t, "/etc/resolv.conf", "nameserver 127.0.0.1\n")
	// Otherwise the C library may ask systemd's resolver, which is outside the namespace.
	cover(t, "/etc/nsswitch.conf", "hosts: files dns\n")
}

func answer(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetReply(query)
	reply.Authoritative, reply.RecursionAvailable = true, true
	switch question := query.Question[0]; { // the server refuses a query without exactly one
	case !dns.IsSubDomain(domain+".", question.Name):
		reply.Rcode = dns.RcodeNameError
	case question.Qtype == dns.TypeA:
		header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: loopback}}
	}
	_ = w.WriteMsg(reply) // the client asks again
}

// cover gives a file other contents in this mount namespace.
func cover(t *testing.T, path, content string) {
	t.Helper()
	if err := unix.Mount(tempFile(t, []byte(content)), path, "", unix.MS_BIND, ""); err != nil {
		t.Fatalf("mount over %s: %v", path, err)
	}
	t.Cleanup(func() { check(t, unix.Unmount(path, unix.MNT_DETACH)) })
}
