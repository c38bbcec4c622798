package api

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api/internal/dashboard"
)

// caller is whom a request acts for.
type caller struct {
	owner   string        // empty for an administrator
	service *jobs.Service // holds only what this caller may see
}

type ownerKey struct{}

// nobody is the owner on the routes that need no token. It is not a valid name, so it owns nothing.
const nobody = "(nobody)"

// OwnerOf tells whom a request that has passed [Guard] acts for. An
// administrator is not restricted. Any other context is restricted to an owner
// who has nothing.
func OwnerOf(ctx context.Context) (owner string, restricted bool) {
	owner, ok := ctx.Value(ownerKey{}).(string)
	if !ok {
		return nobody, true
	}
	return owner, owner != ""
}

func (s *server) callerOf(ctx context.Context) caller {
	if owner, restricted := OwnerOf(ctx); restricted {
		return caller{owner: owner, service: s.everyone.ForOwner(owner)}
	}
	return caller{service: s.everyone}
}

// mayName refuses an owner who names another.
func (c caller) mayName(owner string) error {
	if c.owner == "" || owner == "" || owner == c.owner {
		return nil
	}
	p := Problemf(http.StatusForbidden, "owner: this token belongs to %q and cannot act for %q", c.owner, owner)
	p.Field = "owner"
	return p
}

// Guard lets through only the requests that [Config.Tokens] describes, and
// makes their answers inert in browsers. Runners put it before their sandboxes.
func Guard(tokens *Tokens, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		MakeInert(w.Header())
		owner, refusal := identify(tokens, r)
		if refusal != nil {
			refusal.Write(w)
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), ownerKey{}, owner)))
	})
}

// identify returns the caller's owner, or "" for an administrator.
func identify(tokens *Tokens, r *http.Request) (string, *Problem) {
	if tokens == nil {
		return "", refuseForeign(r)
	}
	if r.URL.Path == healthPath || r.URL.Path == readyPath || dashboard.Files()[r.URL.Path] != nil {
		return nobody, nil
	}
	token, given := bearer(r.Header.Get("Authorization"))
	if !given {
		return nobody, Problemf(http.StatusUnauthorized, `this server needs a token: set REKINDLE_TOKEN, or send "Authorization: Bearer TOKEN"`)
	}
	owner, ok := tokens.lookup(token)
	if !ok {
		return nobody, Problemf(http.StatusUnauthorized, "the token is not in this server's token file; check REKINDLE_TOKEN")
	}
	return owner, nil
}

func bearer(authorization string) (token string, given bool) {
	scheme, token, _ := strings.Cut(authorization, " ")
	return strings.TrimSpace(token), strings.EqualFold(scheme, "Bearer")
}

// ServiceFor returns what a request may use, given a token that it carries in some header of its own.
func (s *Server) ServiceFor(r *http.Request, token string) (_ *jobs.Service, owner string, _ error) {
	if s.Tokens == nil {
		if refusal := refuseForeign(r); refusal != nil {
			return nil, "", refusal
		}
		return s.everyone, "", nil
	}
	owner, ok := s.Tokens.lookup(token)
	if !ok {
		return nil, "", Problemf(http.StatusUnauthorized, "the key is not a token of this server's token file")
	}
	return s.everyone.ForOwner(owner), owner, nil
}

// refuseForeign keeps web pages from driving a server that has no tokens. A
// page's own requests carry its Origin; one that rebinds its name to loopback
// gives itself away by the Host.
func refuseForeign(r *http.Request) *Problem {
	if !isLoopback(r.Host) {
		return Problemf(http.StatusForbidden, "Host %q is not a loopback name: call localhost, or start the server with --token-file", r.Host)
	}
	for _, origin := range r.Header.Values("Origin") {
		if u, err := url.Parse(origin); err != nil || !strings.EqualFold(u.Host, r.Host) {
			return Problemf(http.StatusForbidden, "pages from %q may not call this server", origin)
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
