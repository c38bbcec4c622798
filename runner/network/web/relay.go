package web

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"sync"
)

// Route is a relay's way to the outside, and to the guest's owner.
type Route interface {
	// Transport returns the way to a host, or says why the guest may not go there.
	Transport(ctx context.Context, to *url.URL, http2 bool) (http.RoundTripper, error)
	// Admit counts a request until done is called, or says that the guest has too many.
	Admit() (done func(), _ error)
	// Secrets are as they are now.
	Secrets() Secrets
	// Used notes that a secret's value is being sent to a host.
	Used(secret, host string)
	// Refused and Warn tell the owner. Their texts are safe to show.
	Refused(what string, why error)
	Warn(sentence string)
}

// Relay ends one connection of a guest's, and repeats its requests.
type Relay struct {
	Route Route
	// Port is the one that the guest has dialled.
	Port uint16
	// Name is the TLS name, which each request must be for. It is empty for plain HTTP.
	Name      string
	Authority *Authority
}

// refusal is an error whose text holds nothing that a server has sent unmasked.
type refusal struct{ error }

// Refusal marks an error of a [Route]'s transport as fit to show.
func Refusal(err error) error { return refusal{err} }

var unlogged = log.New(io.Discard, "", 0) // a guest could fill the log

// Serve returns once it has closed the connection, and its requests have ended.
func (r *Relay) Serve(ctx context.Context, conn net.Conn) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	conn = closeNotifier{conn, end}
	context.AfterFunc(ctx, func() { _ = conn.Close() }) // it may be closed already
	if r.Name != "" {
		secured := tls.Server(conn, &tls.Config{
			NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return r.Authority.Issue(r.Name) },
		})
		if err := secured.HandshakeContext(ctx); err != nil {
			r.Route.Refused(fmt.Sprintf("TLS to %s:%d", r.Name, r.Port), errDistrusted)
			return
		}
		conn = secured
	}
	var requests sync.RWMutex
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			requests.RLock()
			defer requests.RUnlock()
			r.relay(w, req)
		}),
		BaseContext: func(net.Listener) context.Context { return ctx }, ErrorLog: unlogged, MaxHeaderBytes: maxOpening,
		HTTP2:                        &http.HTTP2Config{MaxConcurrentStreams: 100, MaxReadFrameSize: 16 << 10, MaxReceiveBufferPerConnection: 256 << 10},
		DisableGeneralOptionsHandler: true,
	}
	_ = server.Serve(&oneListener{ctx: ctx, conn: conn}) // it ends with the context
	requests.Lock()
	defer requests.Unlock()
}

var errDistrusted = errors.New("a secret is bound to that host, so the runner answers in its place, and the program gave up the handshake. " +
	"It must speak HTTP, pin no certificate, and trust the authorities in the file that $SSL_CERT_FILE names")

func (r *Relay) relay(w http.ResponseWriter, req *http.Request) {
	to := destination{hostName(req.Host), r.Port, r.Name != ""}
	refuse := func(status int, why error) {
		what := fmt.Sprintf("a request to %s:%d", cmp.Or(r.Name, to.name, "no valid host"), to.port)
		r.Route.Refused(what, why)
		http.Error(w, fmt.Sprintf("Rekindle refused %s: %v.", what, why), status)
	}
	done, err := r.Route.Admit()
	if err != nil {
		refuse(http.StatusTooManyRequests, err)
		return
	}
	defer done()
	if err := r.checkTarget(req, to); err != nil {
		refuse(http.StatusMisdirectedRequest, err)
		return
	}
	target := &url.URL{Scheme: map[bool]string{false: "http", true: "https"}[to.secure], Host: to.String()}
	transport, err := r.Route.Transport(req.Context(), target, req.ProtoMajor == 2)
	if err != nil {
		refuse(http.StatusForbidden, err)
		return
	}
	x := &exchange{ctx: req.Context(), route: r.Route, to: to, secrets: r.Route.Secrets(), transport: transport}
	proxy := httputil.ReverseProxy{
		Transport: x, FlushInterval: -1, ErrorLog: unlogged, BufferPool: &buffers,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.User, p.Out.URL.RawQuery = target.Scheme, target.Host, nil, p.In.URL.RawQuery
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values, sent := p.In.Header[name]; sent {
					p.Out.Header[name] = values
				}
			}
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if req.Context().Err() == nil {
				refuse(explain(err))
			}
		},
	}
	w.Header()["Content-Type"] = nil                     // or one would be guessed
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 is that already
	proxy.ServeHTTP(w, req)
}

// checkTarget keeps a request from being meant for another site behind the same server.
func (r *Relay) checkTarget(req *http.Request, to destination) error {
	port := (&url.URL{Host: req.Host}).Port()
	switch {
	case req.Method == http.MethodConnect || req.URL.Opaque != "":
		return errors.New("a tunnel cannot be checked; to use a proxy, allow its address")
	case to.name == "":
		return errors.New("its Host is missing or malformed")
	case to.secure && (to.name != r.Name || port != "" && port != strconv.Itoa(int(to.port))):
		return errors.New("its Host differs from its TLS name")
	}
	return nil
}
