package rig

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/network/web"
)

// HTTPS is a server that has a certificate for any name, from an authority of its own.
type HTTPS struct {
	Port int
	// Authority is in PEM. AuthorityFile holds it too, for SSL_CERT_FILE.
	Authority, AuthorityFile string
}

// ServeHTTPS serves HTTP/1.1 and HTTP/2 until the test ends.
func ServeHTTPS(t testing.TB, address string, handler http.Handler) HTTPS {
	t.Helper()
	authority, err := web.NewAuthority()
	check(t, err)
	file := filepath.Join(t.TempDir(), "authority.pem")
	check(t, os.WriteFile(file, authority.PEM(), 0o644))
	listener, err := net.Listen("tcp4", address)
	check(t, err)
	server := &http.Server{
		Handler:  handler,
		ErrorLog: log.New(io.Discard, "", 0), // tests fail handshakes on purpose
		TLSConfig: &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return authority.Issue(hello.ServerName)
		}},
	}
	go func() { _ = server.ServeTLS(listener, "", "") }() // until it is closed
	t.Cleanup(func() { check(t, server.Close()) })
	return HTTPS{listener.Addr().(*net.TCPAddr).Port, string(authority.PEM()), file}
}
