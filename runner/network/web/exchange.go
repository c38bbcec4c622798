package web

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
)

// exchange is one request and its answer.
type exchange struct {
	// ctx is the guest's request's. The one that httputil passes on would give the guest 1xx answers, unmasked.
	ctx       context.Context
	route     Route
	to        destination
	secrets   Secrets
	transport http.RoundTripper
}

// forbidden is why a request was not sent.
type forbidden struct{ error }

// RoundTrip is the only place where a value meets a request.
func (x *exchange) RoundTrip(req *http.Request) (*http.Response, error) {
	req.Header.Del("Expect")                                        // the guest is told to go on as soon as its body is read
	if !strings.EqualFold(req.Header.Get("Upgrade"), "websocket") { // in another, such as h2c, it could name any host
		req.Header.Del("Upgrade")
		req.Header.Del("Connection")
	}
	if !x.secrets.WatchName(x.to.name) {
		return x.transport.RoundTrip(req)
	}
	var used []string
	for _, s := range x.secrets {
		swapped, err := s.swap(req.Header, x.to)
		if err != nil {
			return nil, forbidden{err}
		} else if swapped {
			used = append(used, s.Name)
		}
		if where, found := s.leftIn(req); found {
			x.route.Warn(fmt.Sprintf("Sent %s the placeholder of secret %s, and not its value, in %s: it is replaced only in the secret's own headers.", x.to, s.Name, where))
		}
	}
	m := newMask(x.secrets)
	wanted := m.askInTheClear(req.Header)
	resp, err := x.transport.RoundTrip(req.WithContext(httptrace.WithClientTrace(x.ctx, &httptrace.ClientTrace{WroteHeaders: func() {
		for _, name := range used {
			x.route.Used(name, x.to.name)
		}
	}})))
	if err != nil {
		return nil, err
	}
	if err := m.answer(resp, wanted); err != nil {
		return nil, errors.Join(err, resp.Body.Close())
	}
	return resp, nil
}

// explain never repeats an error that could quote what a server has sent.
func explain(err error) (status int, why error) {
	if f, ok := errors.AsType[forbidden](err); ok {
		return http.StatusForbidden, f
	}
	if r, ok := errors.AsType[refusal](err); ok {
		return http.StatusBadGateway, r
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return http.StatusBadGateway, errors.New("the server's certificate is not for that name, has expired, or is from an authority that the runner does not trust")
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "proxyconnect" {
		return http.StatusBadGateway, errors.New("the runner cannot reach its proxy")
	} else if ok || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return http.StatusBadGateway, errors.New("the connection to the server failed, or was closed before an answer")
	}
	return http.StatusBadGateway, errors.New("the server, or the runner's proxy, gave no valid answer")
}
