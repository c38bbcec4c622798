package api

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/rekindle-vm/rekindle/jobs"
)

// caller is whom a request acts for.
type caller struct {
	owner   string        // empty for an administrator
	service *jobs.Service // holds only what this caller may see
}

type callerKey struct{}

// callerOf returns the zero caller, who can reach nothing, on the routes that need no token.
func callerOf(ctx context.Context) caller {
	c, _ := ctx.Value(callerKey{}).(caller)
	return c
}

// mayName refuses an owner who names another.
func (c caller) mayName(owner string) error {
	if c.owner == "" || owner == "" || owner == c.owner {
		return nil
	}
	p := problemf(http.StatusForbidden, "owner: this token belongs to %q and cannot act for %q", c.owner, owner)
	p.Field = "owner"
	return p
}

func (s *server) authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c, refusal := s.identify(r)
		if refusal != nil {
			if refusal.Status == http.StatusUnauthorized {
				w.Header().Set("WWW-Authenticate", `Bearer realm="rekindle"`)
			}
			refusal.write(w)
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, c)))
	})
}

func (s *server) identify(r *http.Request) (caller, *problem) {
	if s.Tokens == nil {
		return caller{service: s.everyone}, refuseForeign(r)
	}
	if r.URL.Path == healthPath || r.URL.Path == readyPath {
		return caller{}, nil
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return caller{}, problemf(http.StatusUnauthorized, `this server needs a token: set REKINDLE_TOKEN, or send "Authorization: Bearer TOKEN"`)
	}
	switch owner, ok := s.Tokens.lookup(strings.TrimSpace(token)); {
	case !ok:
		return caller{}, problemf(http.StatusUnauthorized, "the token is not in this server's token file; check REKINDLE_TOKEN")
	case owner == "":
		return caller{service: s.everyone}, nil
	default:
		return caller{owner: owner, service: s.everyone.ForOwner(owner)}, nil
	}
}

// refuseForeign keeps web pages from driving a server that has no tokens. A
// page's own requests carry its Origin; one that rebinds its name to loopback
// gives itself away by the Host.
func refuseForeign(r *http.Request) *problem {
	if !isLoopback(r.Host) {
		return problemf(http.StatusForbidden, "Host %q is not a loopback name: call localhost, or start the server with --token-file", r.Host)
	}
	for _, origin := range r.Header.Values("Origin") {
		if u, err := url.Parse(origin); err != nil || !strings.EqualFold(u.Host, r.Host) {
			return problemf(http.StatusForbidden, "pages from %q may not call this server", origin)
		}
	}
	return nil
}

func isLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.IsLoopback()
	}
	return strings.EqualFold(strings.TrimSuffix(host, "."), "localhost")
}
