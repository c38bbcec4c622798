package isolation

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

// testUnsharedRegistry asks both `dev`, which has tokens, and the runner.
func (s *service) testUnsharedRegistry(t *testing.T) {
	private := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("a runner asked for %s", r.URL) }))
	defer private.Close()
	host := private.Listener.Addr().String()
	for _, queue := range []string{"default", rogues} {
		puller := s.start(t, schemas.Task{ID: "unshared-" + queue, Queue: queue, Image: host + "/app"}, "true")
		rig.Contains(t, puller.expect(schemas.OutcomeSetup).Message, "refused a request", "--shared-registry "+host)
	}
}

// slowRegistry is a real registry behind a proxy, which counts the downloads of an
// image's first layer, and lets all but its first quarter trickle until hurry is closed.
type slowRegistry struct {
	image string
	pulls atomic.Int32
	hurry chan struct{}
	stop  func()
}

func (s *service) startSlowRegistry(t *testing.T, img v1.Image) *slowRegistry {
	registry, front := s.registry, s.slowFront
	ref := registry.Push(t, "debian:1", img)
	manifest, err := img.Manifest()
	check(t, err)
	layer := manifest.Layers[0]

	r := &slowRegistry{hurry: make(chan struct{})}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry.Host})
	proxy.ModifyResponse = func(response *http.Response) error {
		if response.Request.Method == http.MethodGet && strings.HasSuffix(response.Request.URL.Path, layer.Digest.String()) {
			r.pulls.Add(1)
			response.Body = &trickle{ReadCloser: response.Body, quick: layer.Size / 4, hurry: r.hurry}
		}
		return nil
	}
	front.Config.Handler = proxy
	front.Start()
	r.stop = func() {
		front.CloseClientConnections() // a trickle would go on for minutes
		front.Close()
	}
	t.Cleanup(r.stop)
	r.image = strings.Replace(ref, registry.Host, front.Listener.Addr().String(), 1)
	return r
}

type trickle struct {
	io.ReadCloser
	quick int64
	hurry <-chan struct{}
}

func (r *trickle) Read(p []byte) (int, error) {
	if r.quick <= 0 {
		select {
		case <-r.hurry:
		case <-time.After(100 * time.Millisecond):
		}
	}
	n, err := r.ReadCloser.Read(p)
	r.quick -= int64(n)
	return n, err
}
