package stack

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

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api"
)

// shutdownPatience is how long calls get to finish. Followers never do: they resume elsewhere.
const shutdownPatience = time.Second

func (s *Stack) checkServer(context.Context) error {
	if _, _, err := net.SplitHostPort(s.cfg.Listen); err != nil {
		return fmt.Errorf("--listen: %q is not HOST:PORT", s.cfg.Listen)
	}
	switch {
	case !isLoopback(s.cfg.Listen) && s.cfg.TokenFile == "":
		return fmt.Errorf("--listen %s is beyond loopback, where anyone could run code here: set --token-file", s.cfg.Listen)
	case (s.cfg.TLSCert == "") != (s.cfg.TLSKey == ""):
		return errors.New("--tls-cert and --tls-key go together")
	case s.cfg.Upkeep.Retention != 0 && s.cfg.Upkeep.Retention < time.Second:
		return fmt.Errorf("--retention: %s is too short: use 1s or more", s.cfg.Upkeep.Retention)
	}
	return nil
}

func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}

func (s *Stack) startServer(ctx context.Context) (err error) {
	cfg := api.Config{Log: s.cfg.Log, Ready: func(context.Context) error {
		if s.runnerPending.Load() {
			return errors.New("the runner is still starting")
		}
		return nil
	}}
	if s.cfg.TokenFile != "" {
		if cfg.Tokens, err = api.LoadTokens(s.cfg.TokenFile); err != nil {
			return fmt.Errorf("--token-file: %w", err)
		}
	}
	listener, err := s.listen(ctx)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:           api.New(jobs.NewService(s.backend), cfg),
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(s.cfg.Log.Handler(), slog.LevelWarn),
	}
	s.background(func(ctx context.Context) error { return s.backend.Serve(ctx, s.cfg.Upkeep) })
	s.background(func(ctx context.Context) error { return serve(ctx, server, listener) })
	return nil
}

func (s *Stack) listen(ctx context.Context) (net.Listener, error) {
	var secure *tls.Config
	if s.cfg.TLSCert != "" {
		cert, err := tls.LoadX509KeyPair(s.cfg.TLSCert, s.cfg.TLSKey)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		secure = &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12}
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", s.cfg.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w: choose another address with --listen", err)
	}
	if secure != nil {
		s.URL = "https://" + listener.Addr().String()
		return tls.NewListener(listener, secure), nil
	}
	if !isLoopback(s.cfg.Listen) {
		s.cfg.Log.Warn("tokens cross the network in the clear: set --tls-cert and --tls-key, unless a proxy adds TLS")
	}
	s.URL = "http://" + listener.Addr().String()
	return listener, nil
}

func serve(ctx context.Context, server *http.Server, listener net.Listener) error {
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return fmt.Errorf("serve HTTP: %w", err)
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.Background(), shutdownPatience)
	defer cancel()
	if server.Shutdown(ctx) != nil {
		return server.Close()
	}
	return nil
}
