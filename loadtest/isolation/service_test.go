package isolation

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/runner/network"
)

const (
	rogues = "rogues"

	adminToken = "admin-0123456789abcdef"
	aliceToken = "alice-0123456789abcdef"
	bobToken   = "bob-0123456789abcdef"

	sharedSecret = "shared-K3y-8f14e45fceea"
	aliceSecret  = "alices-K3y-c9f0f895fb98"
)

// service is `rekindle dev` as several people would share it, called as its administrator.
type service struct {
	*rig.Daemon
	// dir holds its data and its settings.
	dir    string
	redis  string
	traces func() string
	// image is busybox and the rogue.
	image string
	// registry is shared with all owners, both directly and through slowFront, which is not yet started.
	registry  *imagetest.Registry
	slowFront *httptest.Server

	// runner serves the queue rogues, in a process of its own whose memory can be measured.
	runner        *rig.Daemon
	runnerAddress string

	// pages are served on the one port that guests are granted, which they know as site.
	pages *http.ServeMux
	site  string
}

func startService(t *testing.T) *service {
	if enclosed {
		useOwnResolver(t)
	}
	s := &service{dir: t.TempDir(), pages: http.NewServeMux(), traces: tapTraces(t)}
	site := httptest.NewServer(s.pages)
	t.Cleanup(site.Close)
	s.site = network.HostName + ":" + port(site.URL)

	s.registry, s.slowFront = imagetest.StartRegistry(t), httptest.NewUnstartedServer(nil)
	t.Cleanup(s.slowFront.Close)

	// The built-in Redis has no port, which would make it too easy to keep from guests.
	s.redis = freeAddress(t)
	jobstest.StartRedis(t, "--port", port(s.redis))

	layout := imagetest.Layout(t, imagetest.Build(t, v1.Config{}, vmtest.BusyboxTar(t), rogueLayer(t)))
	s.image = "oci:" + layout
	check(t, os.CopyFS(s.dir, fstest.MapFS{
		"tokens":            {Data: fmt.Appendf(nil, "admin %s\nowner alice %s\nowner bob %s\n", adminToken, aliceToken, bobToken)},
		"secrets/SHARED":    {Data: []byte(sharedSecret + "\n")},
		"secrets/alice/OWN": {Data: []byte(aliceSecret + "\n")},
	}))
	s.Daemon = rig.Dev(t, s.path("data"), s.runnerFlags()...)
	s.Token = adminToken
	s.startRunner(t)
	return s
}

func (s *service) startRunner(t *testing.T) {
	s.runnerAddress = freeAddress(t)
	cmd := exec.Command(rig.Program(t), slices.Concat([]string{
		"runner", "--name", rogues, "--queue", rogues, "--nats-url", s.NATSURL, "--listen", s.runnerAddress, "--allow-net", grantedRange,
	}, rig.RunnerFlags(t, t.TempDir()), s.runnerFlags())...)
	cmd.Env = append(os.Environ(), "RUNNER_PRIVATE="+canary)
	s.runner = rig.Start(t, cmd)
}

func (s *service) path(name string) string { return filepath.Join(s.dir, name) }

func (s *service) runnerFlags() []string {
	return []string{
		"--redis-url", "redis://" + s.redis, "--lease", "1m", "--memory", "8GiB", "--max-vms", "32",
		"--token-file", s.path("tokens"), "--secrets-dir", s.path("secrets"), "--max-vms-per-owner", "1",
		"--local-images", strings.TrimPrefix(s.image, "oci:"), "--allow-net", "127.0.0.1/32:" + port(s.site),
		"--shared-registry", s.registry.Host, "--shared-registry", s.slowFront.Listener.Addr().String(),
	}
}

func (s *service) servePage(path, html string) {
	s.pages.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		_, _ = io.WriteString(w, html) // the task shows what it got
	})
}

// as returns the service as the holder of a token calls it.
func (s *service) as(token string) *service {
	view, daemon := *s, *s.Daemon
	view.Daemon, daemon.Token = &daemon, token
	return &view
}

// at returns the service as it answers at another URL.
func (s *service) at(url string) *service {
	view := s.as(s.Token)
	view.URL = url
	return view
}

func rogueLayer(t *testing.T) []byte {
	path := filepath.Join(t.TempDir(), "rogue")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "./internal/rogue")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	rig.Capture(t, build).OK(t)
	program, err := os.ReadFile(path)
	check(t, err)
	return imagetest.Tar(t, imagetest.Executable("bin/rogue", string(program)))
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	check(t, listener.Close())
	return listener.Addr().String()
}

func port(address string) string { return address[strings.LastIndex(address, ":")+1:] }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
