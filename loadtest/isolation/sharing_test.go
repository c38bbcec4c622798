package isolation

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

// testFairness queues far more endless tasks than the runner has room for.
func (s *service) testFairness(t *testing.T) {
	alice := s.as(aliceToken)
	endless := fmt.Sprintf(`{"image": %q, "command": "sleep 3600", "memory": "32MiB", "network": "none"}`, s.image)
	if code, answer := alice.call(t, "POST /v1/tasks", strings.Repeat(endless+"\n", 1000)); code != http.StatusCreated {
		t.Fatal(answer)
	}
	status := s.as(bobToken).start(t, schemas.Task{ID: "just-one", Owner: "bob"}, "true").expect(schemas.OutcomeSucceeded)
	t.Logf("behind 1,000 tasks, it waited %s", status.Attempts[0].StartedAt.Sub(status.CreatedAt))

	running, err := alice.Client(t).List(rig.Context(t), client.Filter{State: schemas.StateRunning})
	if check(t, err); len(running.Tasks) != 1 {
		t.Errorf("alice has %d tasks running, and may have 1", len(running.Tasks))
	}
}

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
