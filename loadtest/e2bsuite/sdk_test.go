package e2bsuite

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
)

func TestSDK(t *testing.T) {
	if sdkDir == "" {
		t.Skip("run `make test-e2b`")
	}
	leftOut, known := readList(t, "left-out.txt"), readList(t, "known-failures.txt")
	logs := built(t, "logs")
	check(t, os.RemoveAll(logs))
	check(t, os.MkdirAll(logs, 0o755))
	fmt.Println("The output of pytest and of the daemon goes to", logs)

	// The daemon belongs to a subtest, so that a bad verdict does not bury the summary under its log.
	var results report
	t.Run("pytest", func(t *testing.T) {
		raiseLoopback(t)
		serveDNS(t)
		certs := newCertificates(t)
		dev := startServer(t, certs, filepath.Join(logs, "daemon.log"))
		results = runSuite(t, leftOut, logs, "E2B_DOMAIN="+domain, "E2B_API_KEY="+dev.Token, "SSL_CERT_FILE="+certs.authority)
		dev.Stop(t)
	})
	fmt.Print(results.summary(known))
	check(t, results.verdict(known))
}

// startServer starts a daemon where the SDK looks for it, with the image named base.
func startServer(t *testing.T, certs certificates, logPath string) *rig.Daemon {
	t.Helper()
	secret := make([]byte, 20)
	_, _ = rand.Read(secret) // it never fails
	token, base := fmt.Sprintf("e2b_%x", secret), built(t, "base")

	dev := rig.Dev(t, t.TempDir(), "--listen", "127.0.0.1:443", "--domain", domain,
		"--tls-cert", certs.cert, "--tls-key", certs.key,
		"--token-file", tempFile(t, []byte("owner suite "+token+"\n")), "--local-images", base)
	t.Cleanup(func() { check(t, os.WriteFile(logPath, []byte(dev.Log()), 0o644)) })
	dev.Token = token
	t.Setenv("REKINDLE_CA_FILE", certs.authority)
	dev.CLI(t, "image", "set", "base", "oci:"+base).OK(t)

	// An image's first use unpacks it, which would count against the first test's 30 seconds.
	dev.CLI(t, "sandbox", "create", "--id", "warm-up", "oci:"+base).OK(t)
	dev.CLI(t, "sandbox", "rm", "warm-up").OK(t)
	return dev
}

func runSuite(t *testing.T, leftOut list, logs string, env ...string) report {
	t.Helper()
	here, err := os.Getwd()
	check(t, err)
	outcomes := filepath.Join(logs, "outcomes.json")
	args := []string{"-p", "outcomes", "--outcomes=" + outcomes, "tests/sync/sandbox_sync", "tests/sync/api_sync"}
	if withAsync {
		args = append(args, "tests/async/sandbox_async", "tests/async/api_async")
	}
	for name := range leftOut {
		args = append(args, "--leave-out="+name)
	}
	log, err := os.Create(filepath.Join(logs, "pytest.log"))
	check(t, err)
	defer func() { check(t, log.Close()) }()

	cmd := pytest(t, "sdk-venv", args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = sdkDir, log, log
	cmd.Env = append(append(cmd.Env, env...), "PYTHONPATH="+here)
	const someTestsFailed = 1
	if err := cmd.Run(); err != nil && cmd.ProcessState.ExitCode() != someTestsFailed {
		t.Errorf("pytest: %v; see %s", err, log.Name())
	}
	text, err := os.ReadFile(outcomes)
	check(t, err)
	var results report
	check(t, json.Unmarshal(text, &results))
	return results
}

func readList(t *testing.T, path string) list {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	tests, err := parseList(string(text))
	if err != nil {
		t.Fatalf("read %s: %v", path, err)
	}
	return tests
}
