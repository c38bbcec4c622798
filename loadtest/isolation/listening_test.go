package isolation

import (
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
)

func (s *service) testListening(t *testing.T) {
	server := func(flags ...string) *exec.Cmd {
		args := append([]string{"server", "--nats-url", s.NATSURL, "--redis-url", "redis://" + s.redis}, flags...)
		return exec.CommandContext(rig.Context(t), rig.Program(t), args...)
	}
	t.Run("beyond loopback needs tokens", func(t *testing.T) {
		// No such port exists, so that nothing opens even if the check is gone.
		for _, address := range []string{":99999", "0.0.0.0:99999", "[::]:99999"} {
			rig.Contains(t, rig.Capture(t, server("--listen", address)).Stderr, "beyond loopback", "--token-file")
		}
	})
	t.Run("TLS", func(t *testing.T) {
		cert, key := writeCertificate(t)
		secure := rig.Start(t, server("--listen", "127.0.0.1:0", "--token-file", s.path("tokens"), "--tls-cert", cert, "--tls-key", key))
		rig.Contains(t, secure.URL, "https://")
		rig.Contains(t, secure.CLI(t, "runners", "--ca-file", cert).Stderr, "needs a token")
		secure.Token = bobToken
		rig.Contains(t, secure.CLI(t, "runners").Stderr, "REKINDLE_CA_FILE")
		rig.Contains(t, secure.CLI(t, "runners", "--ca-file", cert).OK(t), "default")
		secure.Stop(t)
	})
}

// writeCertificate borrows httptest's, which is its own authority and holds for 127.0.0.1.
func writeCertificate(t *testing.T) (cert, key string) {
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	der, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	check(t, err)
	cert, key = filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	check(t, os.WriteFile(cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}), 0o600))
	check(t, os.WriteFile(key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600))
	return cert, key
}
