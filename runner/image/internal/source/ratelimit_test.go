package source

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

// limiter answers its first requests with a status and a header, and the rest with 200.
type limiter struct {
	status, refusals, requests int
	header                     http.Header
}

func (l *limiter) RoundTrip(*http.Request) (*http.Response, error) {
	if l.requests++; l.requests > l.refusals {
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	}
	return &http.Response{StatusCode: l.status, Header: l.header, Body: http.NoBody}, nil
}

// ask returns how long the transport says to wait.
func ask(t *testing.T, transport rateLimited, path string) time.Duration {
	resp, err := transport.RoundTrip(httptest.NewRequest(http.MethodGet, path, nil))
	if limit, ok := errors.AsType[*RateLimitError](err); ok {
		return time.Until(limit.Until)
	} else if err != nil {
		t.Fatal(err)
	}
	_ = resp.Body.Close() // it is empty
	return 0
}

func TestRetryAfter(t *testing.T) {
	// The fake clock starts at midnight on this day.
	const today, longAgo = "Sat, 01 Jan 2000 ", "Mon, 01 Jan 1990 "
	for _, c := range []struct {
		status           int
		retryAfter, date string
		want             time.Duration
	}{
		{429, "3600", "", time.Hour},
		{429, "0", "", shortestWait},
		{429, "99999999999999999999", "", longestWait},
		{429, "", "", defaultWait},
		{429, "-5", "", defaultWait},
		{429, "soon", "", defaultWait},
		{429, today + "00:02:00 GMT", "", 2 * time.Minute},
		{429, longAgo + "00:02:00 GMT", longAgo + "00:01:00 GMT", time.Minute},
		{429, longAgo + "00:02:00 GMT", "", shortestWait},
		{429, "Fri, 31 Dec 9999 23:59:59 GMT", "", longestWait},
		{503, "60", "", time.Minute},
		{503, "", "", 0},
		{404, "60", "", 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			registry := &limiter{status: c.status, refusals: 1, header: http.Header{"Retry-After": {c.retryAfter}, "Date": {c.date}}}
			transport := rateLimited{next: registry, limits: new(rateLimits)}
			if got := ask(t, transport, "/v2/"); got != c.want {
				t.Fatalf("%+v: waits %s", c, got)
			} else if got == 0 {
				return
			}
			time.Sleep(c.want - time.Millisecond)
			if ask(t, transport, "/v2/"); registry.requests != 1 {
				t.Errorf("%+v: asked again too soon", c)
			}
			time.Sleep(time.Millisecond)
			if got := ask(t, transport, "/v2/"); got != 0 {
				t.Errorf("%+v: waits %s more", c, got)
			}
		})
	}
}

func TestADownloadSitsOutOnlyShortPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for refusals, want := range map[int]time.Duration{2: 0, 3: defaultWait} {
			start, transport := time.Now(), rateLimited{next: &limiter{status: 429, refusals: refusals}, limits: new(rateLimits)}
			if got := ask(t, transport, "/v2/app/blobs/sha256:0"); got != want || time.Since(start) != blobWait {
				t.Errorf("with %d refusals: waits %s more after %s", refusals, got, time.Since(start))
			}
		}
	})
}
