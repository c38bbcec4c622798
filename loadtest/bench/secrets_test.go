package bench

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/schemas"
)

// apiKey is as long as those of the large models' APIs.
var apiKey = "sk-" + rand.Text() + rand.Text() + rand.Text() + rand.Text()

// BenchmarkSecrets compares a sandbox whose key is bound to a host with one that has the key in a variable.
// An emulated guest is slow at TLS, which hides the runner's share, so each driver is measured.
func BenchmarkSecrets(b *testing.B) {
	for _, driver := range workingDrivers(b) {
		b.Run(driver, func(b *testing.B) { compareSecrets(b, driver) })
	}
}

func compareSecrets(b *testing.B, driver string) {
	api := startAPI(b, map[bool]int{true: 8, false: 128}[driver == "qemu-tcg"])
	b.Setenv("SSL_CERT_FILE", api.AuthorityFile)
	d := startDev(b, "--driver", driver, "--allow-net", "127.0.0.1/32")
	d.warmUp()
	_, err := d.api.SetSecret(b.Context(), "", "KEY", schemas.SecretSpec{Value: apiKey, Hosts: []string{fmt.Sprintf("%s:%d", network.HostName, api.Port)}})
	check(b, err)
	bound, plain := api.createClient(d, "KEY"), api.createClient(d)

	versus := func(what string, t target, measure func(*client.Sandbox) float64) {
		samples := interleave(scaled(20), func() float64 { return measure(bound) }, func() float64 { return measure(plain) })
		compare(driver+": "+what, samples[0], samples[1], t)
	}
	probe := func(box *client.Sandbox, job, host, path string, env ...string) float64 {
		if box == plain || host != network.HostName {
			env = append(env, "KEY="+apiKey)
		}
		env = append(env, fmt.Sprintf("URL=https://%s:%d%s", host, api.Port, path))
		return probed(b, d.exec(box, slices.Concat([]string{"env"}, env, []string{"/probe", job})...))
	}
	rate := func(host string, env ...string) func(*client.Sandbox) float64 {
		return func(box *client.Sandbox) float64 {
			return float64(len(api.content)>>20) * 1000 / probe(box, "download", host, "/large", env...)
		}
	}
	versus("download with a secret, HTTP/1.1, MiB/s", atLeast(0.7), rate(network.HostName))
	versus("download with a secret, HTTP/2, MiB/s", atLeast(0.7), rate(network.HostName, "HTTP2=1"))
	versus("a streamed piece's way to the guest and back, ms", atMost(1.5), func(box *client.Sandbox) float64 {
		probe(box, "follow", network.HostName, "/stream")
		return (<-api.delays).median()
	})
	// Another name at the same address and port is the dearest case, since only its TLS name sets it apart.
	versus("download from another host, MiB/s", atLeast(0.9), rate("other.example"))
	versus("small request to another host, ms", atMost(1.1), func(box *client.Sandbox) float64 {
		return probe(box, "download", "other.example", "/small")
	})
}

// mockAPI serves only those who bring the key.
type mockAPI struct {
	rig.HTTPS
	// content is text, in which the start of a key is met more often than in random bytes.
	content []byte
	// receipts takes a connection for each stream. delays gives the times from its pieces to their receipts.
	receipts net.Listener
	delays   chan sample
}

func startAPI(b *testing.B, mebibytes int) *mockAPI {
	noise := make([]byte, mebibytes<<20/4*3)
	_, _ = rand.Read(noise) // it never fails
	receipts, err := net.Listen("tcp4", "127.0.0.1:0")
	check(b, err)
	b.Cleanup(func() { check(b, receipts.Close()) })
	api := &mockAPI{content: base64.StdEncoding.AppendEncode(nil, noise), receipts: receipts, delays: make(chan sample, 1)}
	api.HTTPS = rig.ServeHTTPS(b, "127.0.0.1:0", api)
	return api
}

func (a *mockAPI) createClient(d *dev, secrets ...string) *client.Sandbox {
	box, err := d.api.CreateSandbox(d.b.Context(), schemas.SandboxSpec{
		Image: d.image, Memory: memory, Network: schemas.Network{Allow: []string{network.HostName}}, Secrets: secrets,
		// With a bundle of its own, neither guest is given the host's, which takes longer to parse.
		Files: map[string]schemas.File{"/etc/ssl/cert.pem": {Text: a.Authority}},
		Env: map[string]string{
			"ADDRESS":  fmt.Sprintf("%s:%d", network.HostAlias, a.Port),
			"RECEIPTS": fmt.Sprintf("%s:%d", network.HostAlias, a.receipts.Addr().(*net.TCPAddr).Port),
		},
	})
	check(d.b, err)
	return d.api.Sandbox(box.ID)
}

func (a *mockAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Header.Get("Authorization") != "Bearer "+apiKey:
		w.WriteHeader(http.StatusUnauthorized)
	case r.URL.Path == "/large":
		w.Header().Set("Content-Length", fmt.Sprint(len(a.content)))
		_, _ = w.Write(a.content) // the probe fails if it gets less
	case r.URL.Path == "/stream" && a.stream(w) != nil:
		panic(http.ErrAbortHandler)
	}
}

// stream sends no piece before the guest has had the last, so one that is held back fails it.
func (a *mockAPI) stream(w http.ResponseWriter) error {
	guest, err := a.receipts.Accept()
	if err != nil {
		return err
	}
	defer guest.Close() //nolint:errcheck // It was only read.
	var delays sample
	for err = guest.SetDeadline(time.Now().Add(time.Minute)); err == nil && len(delays) < 20; time.Sleep(10 * time.Millisecond) {
		delays = append(delays, timed(func() {
			_, err = io.WriteString(w, `data: {"choices": [{"delta": {"content": "word"}}]}`+"\n")
			if err = cmp.Or(err, http.NewResponseController(w).Flush()); err == nil {
				_, err = guest.Read(make([]byte, 1))
			}
		}))
	}
	a.delays <- delays
	return err
}
