package image_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/runner/image"
)

// limit refuses anonymous downloads of manifests for an hour. Like Docker Hub, it lets a HEAD pass.
func (reg *faultyRegistry) limit(repo string) {
	reg.inject(func(w http.ResponseWriter, r *http.Request) bool {
		if _, _, known := r.BasicAuth(); known || r.Method != http.MethodGet || !strings.Contains(r.URL.Path, repo+"/manifests/") {
			return false
		}
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(http.StatusTooManyRequests)
		return true
	})
}

func TestRateLimit(t *testing.T) {
	reg, c := newRegistry(t), newCache(t, image.Config{Registries: image.Registries{SingleUser: true}})
	cached, moved := reg.push(t, "app:cached", saying(t, "cached")), reg.push(t, "app:moved", saying(t, "old"))
	c.wantMessage(t, cached, "cached")
	c.wantMessage(t, moved, "old")
	reg.push(t, "app:moved", saying(t, "new"))
	fresh, other := reg.push(t, "app:fresh", saying(t, "fresh")), reg.push(t, "other:1", saying(t, "other"))
	reg.limit("app")

	_, err := c.Get(t.Context(), moved)
	if wait := image.RetryAfter(err); wait.Round(10*time.Minute) != time.Hour {
		t.Fatalf("got %v, and a wait of %s", err, wait)
	}
	before := reg.requests()
	c.wantError(t, moved, transient, "429 Too Many Requests")
	c.wantError(t, fresh, transient, "429 Too Many Requests")
	c.wantMessage(t, cached, "cached")
	if n := reg.requests() - before; n > 0 {
		t.Errorf("the registry got %d requests during its pause", n)
	}

	c.wantMessage(t, other, "other")
	login(t, auths(reg.host, "any"))
	c.wantMessage(t, moved, "new")
}
