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

	"github.com/rekindle-vm/rekindle/jobs/api"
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

// tokens is nil with no token file.
func (d *Daemon) tokens() (*api.Tokens, error) {
	if d.cfg.TokenFile == "" {
		return nil, nil
	}
	tokens, err := api.LoadTokens(d.cfg.TokenFile)
	if err != nil {
		return nil, fmt.Errorf("--token-file: %w", err)
	}
	return tokens, nil
}

func (d *Daemon) listen(ctx context.Context, address string, secure bool) (_ net.Listener, url string, err error) {
	var cert tls.Certificate
	if secure {
		if cert, err = tls.LoadX509KeyPair(d.cfg.TLSCert, d.cfg.TLSKey); err != nil {
			return nil, "", fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
	} else if !isLoopback(address) {
		d.cfg.Log.Warn("tokens cross the network in the clear: set --tls-cert and --tls-key, unless a proxy adds TLS")
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	switch {
	case err != nil:
		return nil, "", fmt.Errorf("%w: choose another address with --listen", err)
	case secure:
		config := &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12}
		return tls.NewListener(listener, config), "https://" + listener.Addr().String(), nil
	}
	return listener, "http://" + listener.Addr().String(), nil
}

// serve serves HTTP until the daemon is closed.
func (d *Daemon) serve(listener net.Listener, handler http.Handler) {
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
