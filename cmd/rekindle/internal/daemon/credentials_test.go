package daemon

import (
	"bufio"
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// mount is a folder of files as Kubernetes keeps a Secret: each is a link through one that is swapped.
type mount string

func (m mount) path(name string) string { return filepath.Join(string(m), name) }

func (m mount) swap(t *testing.T, files map[string][]byte) {
	t.Helper()
	version := t.TempDir()
	for name, data := range files {
		must(t, os.WriteFile(filepath.Join(version, name), data, 0o600))
		_ = os.Symlink(filepath.Join("..data", name), m.path(name)) // it stays from the first version on
	}
	must(t, errors.Join(os.Symlink(version, m.path("..next")), os.Rename(m.path("..next"), m.path("..data"))))
}

// selfSigned returns a certificate for loopback, which is its own authority, and its key.
func selfSigned(t *testing.T) (cert, key []byte) {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = rand.Text()
	certDER, err1 := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	keyDER, err2 := x509.MarshalPKCS8PrivateKey(private)
	must(t, errors.Join(err1, err2))
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
}

// startLogged starts a server, and returns it with a function that waits until it has logged a text n times.
func startLogged(t *testing.T, cfg Config) (*Daemon, func(text string, n int)) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	cfg.Listen, cfg.Log = "127.0.0.1:0", slog.New(slog.NewTextHandler(io.MultiWriter(log, t.Output()), nil))
	d, err := startOnlyServer(t.Context(), cfg)
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(d.Close(), log.Close())) })
	return d, func(text string, n int) {
		t.Helper()
		jobstest.Eventually(t, "the log says "+text, func() bool {
			logged, _ := os.ReadFile(log.Name())
			return bytes.Count(logged, []byte(text)) >= n
		})
	}
}

func TestTokensFollowTheirFile(t *testing.T) {
	t.Parallel()
	const alice, bob, carol = "alice-0123456789abcdef", "bob-0123456789abcdef", "carol-0123456789abcdef"
	path := filepath.Join(t.TempDir(), "tokens")
	replace := func(text string) {
		must(t, errors.Join(os.WriteFile(path+".new", []byte(text), 0o600), os.Rename(path+".new", path)))
	}
	replace("admin " + alice + "\nadmin " + bob + "\n")
	d, awaitLog := startLogged(t, Config{Stores: jobstest.Start(t).Config(t), TokenFile: path})
	call := func(token, method, path, body string, want int) *bufio.Reader {
		t.Helper()
		req, err := http.NewRequestWithContext(t.Context(), method, d.URL+path, strings.NewReader(body))
		must(t, err)
		req.Header.Set("Authorization", "Bearer "+token)
		resp, err := (&http.Client{Timeout: jobstest.Timeout}).Do(req)
		must(t, err)
		if t.Cleanup(func() { _ = resp.Body.Close() }); resp.StatusCode != want {
			t.Fatalf("%s %s as %s: status %d, want %d", method, path, token, resp.StatusCode, want)
		}
		return bufio.NewReader(resp.Body)
	}
	call(alice, "POST", "/v1/tasks", `{"id": "job", "image": "alpine"}`, http.StatusCreated)
	call(carol, "GET", "/v1/tasks", "", http.StatusUnauthorized)
	revoked, kept := call(alice, "GET", "/v1/tasks/job/events", "", http.StatusOK), call(bob, "GET", "/v1/tasks/job/events", "", http.StatusOK)

	replace("admin " + bob + "\nadmin " + carol)
	if _, err := io.ReadAll(revoked); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the stream of a revoked token ended with %v, and was not cut", err)
	}
	awaitLog("reloaded --token-file", 1)
	call(alice, "GET", "/v1/tasks", "", http.StatusUnauthorized)

	replace("admin " + bob + "\nadm")
	awaitLog("line 2: want", 1)
	must(t, os.Remove(path))
	awaitLog("keeping the last good version", 2)
	call(carol, "POST", "/v1/tasks/job/cancel", "", http.StatusOK)
	if events, err := io.ReadAll(kept); err != nil || !bytes.Contains(events, []byte("cancelled")) {
		t.Errorf("the stream of a token that was kept gave %q, %v", events, err)
	}
}

func TestTheServingCertificateFollowsItsFiles(t *testing.T) {
	t.Parallel()
	files := mount(t.TempDir())
	oldCert, oldKey := selfSigned(t)
	newCert, newKey := selfSigned(t)
	files.swap(t, map[string][]byte{"cert": oldCert, "key": oldKey})
	d, awaitLog := startLogged(t, Config{Stores: jobstest.Start(t).Config(t), TLSCert: files.path("cert"), TLSKey: files.path("key")})
	serves := func(cert []byte) {
		t.Helper()
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(cert)
		conn, err := (&tls.Dialer{Config: &tls.Config{RootCAs: roots}}).DialContext(t.Context(), "tcp", strings.TrimPrefix(d.URL, "https://"))
		must(t, err)
		must(t, conn.Close())
	}
	serves(oldCert)

	files.swap(t, map[string][]byte{"cert": newCert, "key": oldKey})
	awaitLog("does not match", 1)
	files.swap(t, map[string][]byte{"cert": fmt.Appendf(nil, "%s%.100s", newCert, oldCert), "key": newKey})
	awaitLog("is cut short", 1)
	serves(oldCert)

	files.swap(t, map[string][]byte{"cert": append([]byte("\ufeff"), bytes.ReplaceAll(newCert, []byte("\n"), []byte("\r\n"))...), "key": newKey})
	awaitLog("reloaded --tls-cert", 1)
	serves(newCert)
}

// Each store demands a client certificate, and is restarted with a new one of its own, under a new authority.
func TestTheStoresCertificatesFollowTheirFiles(t *testing.T) {
	t.Parallel()
	files := mount(t.TempDir())
	cert, key := files.path("cert"), files.path("key")
	renew := func() {
		cert, key := selfSigned(t)
		files.swap(t, map[string][]byte{"cert": cert, "key": key})
	}
	opts := &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, JetStreamMaxStore: 1 << 40, StoreDir: t.TempDir(), NoSigs: true, TLSTimeout: 30}
	startNATS := func() *server.Server {
		var err error
		opts.TLSConfig, err = server.GenTLSConfig(&server.TLSConfigOpts{CertFile: cert, KeyFile: key, CaFile: cert, Verify: true})
		must(t, err)
		nats, err := (&Daemon{cfg: Config{Log: slog.New(slog.DiscardHandler)}}).runNATS(t.Context(), opts)
		must(t, err)
		opts.Port = nats.Addr().(*net.TCPAddr).Port
		return nats
	}
	renew()
	nats := startNATS()
	t.Cleanup(func() { stopNATS(nats) })
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, listener.Close())
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	redis := jobstest.StartRedis(t, "--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert)
	stores := jobs.Config{NATSURL: "tls://" + nats.Addr().String(), RedisURL: "rediss://" + listener.Addr().String()}
	d, awaitLog := startLogged(t, Config{Stores: stores, StoreCA: cert, StoreCert: cert, StoreKey: key})

	renew()
	awaitLog("reloaded --store-ca", 1)
	stopNATS(nats)
	redis.Stop()
	nats = startNATS()
	redis.Start()
	jobstest.Eventually(t, "the server has reconnected", func() bool { return jobs.NewService(d.backend).Ready(t.Context()) == nil })
}
