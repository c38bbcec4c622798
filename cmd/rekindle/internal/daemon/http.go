package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"time"
)

// shutdownTimeout is how long calls get to finish. Streams of events and output
// are then cut, and their clients resume on another server.
const shutdownTimeout = time.Second

func (d *Daemon) checkListen(address string) error {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return fmt.Errorf("--listen: %q is not HOST:PORT", address)
	}
	switch {
	case !isLoopback(address) && d.cfg.TokenFile == "":
		return fmt.Errorf("--listen %s is beyond loopback, where anyone could run code here: set --token-file", address)
	case (d.cfg.TLSCert == "") != (d.cfg.TLSKey == ""):
		return errors.New("--tls-cert and --tls-key go together")
	}
	return nil
}

func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}

func (d *Daemon) listen(ctx context.Context, address string, secure bool) (_ net.Listener, url string, err error) {
	if !secure && !isLoopback(address) {
		d.cfg.Log.Warn("tokens cross the network in the clear: set --tls-cert and --tls-key, unless a proxy adds TLS")
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	switch {
	case err != nil:
		return nil, "", fmt.Errorf("%w: choose another address with --listen", err)
	case secure:
		config := &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			return d.certificate.Load(), nil
		}}
		return tls.NewListener(listener, config), "https://" + listener.Addr().String(), nil
	}
	return listener, "http://" + listener.Addr().String(), nil
}

// serve serves HTTP until the daemon is closed.
func (d *Daemon) serve(listener net.Listener, handler http.Handler) {
	if d.tokens != nil {
		handler = d.tokens.CutRevoked(handler)
	}
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(d.cfg.Log.Handler(), slog.LevelWarn),
	}
	d.background(func(ctx context.Context) error {
		served := make(chan error, 1)
		go func() { served <- server.Serve(listener) }()
		select {
		case err := <-served:
			return fmt.Errorf("serve HTTP: %w", err)
		case <-ctx.Done():
		}
		ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			return server.Close()
		}
		return nil
	})
}
