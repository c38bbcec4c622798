package source

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
)

// silenceLimit ends a wait for a registry or a credential helper. A pull has
// no overall deadline, so a slow link can take as long as it needs.
const silenceLimit = 30 * time.Second

func newTransport() *http.Transport {
	dialer := net.Dialer{Timeout: silenceLimit / 3}
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment,
		DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return watchedConn{conn}, nil
		},
		TLSHandshakeTimeout: silenceLimit / 3,
		MaxIdleConnsPerHost: parallelDownloads,
		DisableCompression:  true, // a digest covers the bytes as they are stored
	}
}

// shortReplies bounds every reply but a blob. The library would read and decode
// a manifest of 100 MiB, from any registry that a task cares to name.
type shortReplies struct{ next http.RoundTripper }

func (t shortReplies) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	for req.Response != nil { // back through the redirects
		req = req.Response.Request
	}
	if err == nil && path.Base(path.Dir(req.URL.Path)) != "blobs" {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxManifest)
	}
	return resp, err
}

// A watchedConn fails once it has carried nothing for a while.
type watchedConn struct{ net.Conn }

func (c watchedConn) Read(p []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(silenceLimit)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// Write also extends the read that waits on an idle connection.
func (c watchedConn) Write(p []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(silenceLimit)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

// keychain reads Docker's credential files and helpers. The library's own
// waits for ever on a helper that hangs, as one behind a locked keyring does.
type keychain struct{}

func (k keychain) Resolve(target authn.Resource) (authn.Authenticator, error) {
	return k.ResolveContext(context.Background(), target)
}

func (keychain) ResolveContext(ctx context.Context, target authn.Resource) (authn.Authenticator, error) {
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	var auth authn.Authenticator
	done := make(chan error, 1)
	go func() {
		var err error
		auth, err = authn.DefaultKeychain.Resolve(target)
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return nil, fmt.Errorf("read the runner's Docker credentials: %w", err)
		}
		return auth, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("wait for the runner's Docker credential helper: %w", ctx.Err())
	}
}

// explain words and classifies a failed request for the named object. It leaves
// out the body of a reply, since a task may name any host as its registry and
// must not get to read what that host tells the runner.
func (r *repository) explain(err error, object string) error {
	registry := r.name.RegistryStr()
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return fault.Permanentf("unknown registry host %s; check the image's name", dns.Name)
	}
	if cert, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fault.Permanentf("the runner does not trust registry %s: %w", registry, cert)
	}
	if errors.As(err, new(*http.MaxBytesError)) {
		return errHugeManifest
	}
	reply, ok := errors.AsType[*transport.Error](err)
	if !ok {
		return fmt.Errorf("ask registry %s: %w", registry, err)
	}
	answer := fmt.Sprintf("registry %s answered %d %s", registry, reply.StatusCode, http.StatusText(reply.StatusCode))
	switch code := reply.StatusCode; {
	case code == http.StatusNotFound:
		return fault.Permanentf("not found: registry %s has no %s", registry, object)
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		return fault.Permanentf("access denied, or the image does not exist (%s); check its name, or run `docker login %s` as the runner's user", answer, registry)
	case code >= http.StatusInternalServerError, code == http.StatusRequestTimeout, code == http.StatusTooManyRequests:
		return errors.New(answer)
	default:
		return fault.Permanentf("%s", answer)
	}
}
