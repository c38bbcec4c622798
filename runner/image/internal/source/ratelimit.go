package source

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"sync"
	"time"
)

const (
	// shortestWait and longestWait bound what a registry may ask for. The latter
	// is the window of Docker Hub's limit.
	shortestWait = time.Second
	longestWait  = 6 * time.Hour
	// defaultWait is for a 429 with no usable Retry-After.
	defaultWait = 10 * time.Second
	// blobWait is how long in all one download waits in place. To give up on
	// it would waste the layers that have arrived.
	blobWait = 20 * time.Second
)

// A RateLimitError says that a registry has asked for a pause.
type RateLimitError struct {
	// Until is when it may be asked again.
	Until time.Time

	registry string
	status   int
}

func (e *RateLimitError) Error() string {
	return fmt.Sprintf("registry %s answered %d %s, so pulls wait until %s UTC",
		e.registry, e.status, http.StatusText(e.status), e.Until.UTC().Format(time.TimeOnly))
}

// A limitKey is a repository and who asks it, since each account has its own limit.
type limitKey struct{ repo, user string }

// rateLimits remembers the pauses that registries have asked for.
type rateLimits struct {
	mu     sync.Mutex
	active map[limitKey]*RateLimitError
}

func (l *rateLimits) check(key limitKey) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if limit := l.active[key]; limit != nil && time.Now().Before(limit.Until) {
		return limit
	}
	return nil
}

func (l *rateLimits) add(key limitKey, limit *RateLimitError) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.active == nil {
		l.active = map[limitKey]*RateLimitError{}
	}
	maps.DeleteFunc(l.active, func(_ limitKey, old *RateLimitError) bool { return time.Now().After(old.Until) })
	if old := l.active[key]; old == nil || limit.Until.After(old.Until) {
		l.active[key] = limit
	}
}

// rateLimited sends nothing during a pause. It turns a reply that asks for one
// into an error, where the library would try again at once.
type rateLimited struct {
	next     http.RoundTripper
	limits   *rateLimits
	key      limitKey
	registry string
}

func (t rateLimited) RoundTrip(req *http.Request) (*http.Response, error) {
	for waited := time.Duration(0); ; {
		if err := t.limits.check(t.key); err != nil {
			return nil, err
		}
		resp, err := t.next.RoundTrip(req)
		if err != nil {
			return nil, err
		}
		wait, limited := retryAfter(resp)
		if !limited {
			return resp, nil
		}
		discard(resp.Body)
		if waited += wait; waited > blobWait || !forBlob(req) {
			limit := &RateLimitError{Until: time.Now().Add(wait), registry: t.registry, status: resp.StatusCode}
			t.limits.add(t.key, limit)
			return nil, limit
		}
		select {
		case <-req.Context().Done():
			return nil, req.Context().Err()
		case <-time.After(wait):
		}
	}
}

// retryAfter returns the pause that a reply asks for, if it asks for one.
func retryAfter(resp *http.Response) (_ time.Duration, limited bool) {
	if resp.StatusCode != http.StatusTooManyRequests && resp.StatusCode != http.StatusServiceUnavailable {
		return 0, false
	}
	text := resp.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(max(time.Duration(seconds)*time.Second, shortestWait), longestWait), true
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return defaultWait, resp.StatusCode == http.StatusTooManyRequests
	}
	now, err := http.ParseTime(resp.Header.Get("Date")) // the registry's clock may differ from ours
	if err != nil {
		now = time.Now()
	}
	return min(max(until.Sub(now), shortestWait), longestWait), true
}
