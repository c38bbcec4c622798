package web

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// maxOpening bounds a TLS greeting, and the headers of a request.
const maxOpening = 64 << 10

// Protocol is what a client speaks.
type Protocol int

// The protocols. One that cannot be parsed is Malformed, and not Other.
const (
	Other Protocol = iota
	TLS
	HTTP
	Malformed
)

// Opening is what the start of a connection tells.
type Opening struct {
	Protocol Protocol
	// Name is the TLS name, or the Host of the first request. It is empty unless it is safe to show.
	Name string
	// OffersHTTP says that a TLS client has named HTTP among its protocols.
	OffersHTTP bool
}

// Sniff reads no more than it needs, and returns a reader that gives all of it again, and then the rest.
func Sniff(client io.Reader) (Opening, io.Reader) {
	var read bytes.Buffer
	r := bufio.NewReader(io.TeeReader(io.LimitReader(client, maxOpening), &read))
	var opening Opening
	switch protocolOf(r) {
	case TLS:
		opening = readHello(r)
	case HTTP:
		opening.Protocol = Malformed
		if req, err := http.ReadRequest(r); err == nil {
			opening = Opening{Protocol: HTTP, Name: hostName(req.Host)}
		}
	}
	return opening, io.MultiReader(&read, client)
}

var (
	methods     = []string{"GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS ", "CONNECT ", "TRACE "}
	requestLine = regexp.MustCompile(`^\S+ \S+ HTTP/1\.\d\r?\n`)
)

// protocolOf waits for more only while what has come could be the start of HTTP or TLS, since a client of
// another protocol may be waiting for an answer.
func protocolOf(r *bufio.Reader) Protocol {
	for wanted := 1; ; wanted = r.Buffered() + 1 {
		if _, err := r.Peek(wanted); errors.Is(err, bufio.ErrBufferFull) {
			return HTTP // with a long URL
		} else if err != nil {
			return Other
		}
		start, _ := r.Peek(r.Buffered()) // it has them
		begins := func(prefix string) bool {
			return strings.HasPrefix(prefix, string(start)) || bytes.HasPrefix(start, []byte(prefix))
		}
		const handshake = "\x16\x03"
		switch {
		case bytes.HasPrefix(start, []byte(handshake)):
			return TLS
		case requestLine.Match(start):
			return HTTP
		case bytes.ContainsRune(start, '\n') || !begins(handshake) && !slices.ContainsFunc(methods, begins):
			return Other
		}
	}
}

// readHello has package tls parse a greeting, and stops it there.
func readHello(r io.Reader) Opening {
	opening := Opening{Protocol: Malformed}
	_ = tls.Server(muteConn{Reader: r}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if name := hostName(hello.ServerName); name != "" || hello.ServerName == "" {
			opening = Opening{TLS, name, slices.Contains(hello.SupportedProtos, "h2") || slices.Contains(hello.SupportedProtos, "http/1.1")}
		}
		return nil, io.EOF
	}}).Handshake()
	return opening
}

// muteConn drops what is written to it. A handshake calls none of its other methods.
type muteConn struct {
	net.Conn
	Reader io.Reader
}

func (c muteConn) Read(p []byte) (int, error) { return c.Reader.Read(p) }
func (muteConn) Write(p []byte) (int, error)  { return len(p), nil }

var namePattern = regexp.MustCompile(`^[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

// ValidName reports whether a name is safe to show, and means the same to a policy as to a resolver.
func ValidName(name string) bool { return len(name) <= 253 && namePattern.MatchString(name) }

// hostName takes the port off, and returns "" unless what is left is valid.
func hostName(host string) string {
	if name := strings.ToLower(strings.TrimSuffix((&url.URL{Host: host}).Hostname(), ".")); ValidName(name) {
		return name
	}
	return ""
}
