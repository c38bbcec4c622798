package api

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Each port has a host name of its own, so a guest's pages share no origin with the API,
// the dashboard or another port. A browser gets in with a link, which it trades for a cookie.
const (
	linkParameter = "rekindle_link"
	linkLife      = 5 * time.Minute
	cookieName    = "rekindle_port"
	cookieLife    = 12 * time.Hour
	// tokenHeader is for a caller whose Authorization is meant for the guest.
	tokenHeader = headerPrefix + "Token"
)

type linkInput struct {
	Payload unparsed
	ID      string `path:"id"`
	Port    int    `path:"port" minimum:"1" maximum:"65535"`
}

func (s *server) addPortRoutes() {
	route(s, huma.Operation{
		OperationID: "linkPort", Method: http.MethodPost, Path: sandboxPath + "/ports/{port}/link", Summary: "Get a port's URL, and a link that lets a browser in",
		Description: "The link must be opened within five minutes, and then admits that browser for twelve hours. It does not wake the sandbox until it is used.",
	}, s.link)
}

func (s *server) link(ctx context.Context, c caller, in *linkInput) (*reply[schemas.PortURL], error) {
	box, err := c.service.SandboxEntry(ctx, in.ID)
	switch {
	case err != nil:
		return nil, err
	case s.Domain == "":
		return nil, Problemf(http.StatusConflict, "ports have no URLs, since the server has no --domain; use `rekindle sandbox forward`")
	case in.Port == schemas.E2BPort:
		return nil, Problemf(http.StatusUnprocessableEntity, "the URL of port %d serves E2B's SDKs; use another port", in.Port)
	case box.Sandbox.Key == "":
		return nil, errNoKey
	}
	address := fmt.Sprintf("%s://%d%s.%s/", schemeOf(in.Payload.r), in.Port, box.Label(), s.DomainFor(in.Payload.r))
	expires := time.Now().Add(linkLife).UTC().Truncate(time.Second)
	token, _ := bearer(in.Payload.r.Header.Get("Authorization"))
	return answer(schemas.PortURL{
		URL: address, Public: box.Sandbox.Public(in.Port), ExpiresAt: expires,
		Link: address + "?" + linkParameter + "=" + door{s, box, in.Port}.ticket(s.KeyFor(token, box.Sandbox.Key), linkParameter, expires),
	}, nil)
}

// DomainFor is the domain, with the port at which a request has reached the server.
func (s *server) DomainFor(r *http.Request) string {
	if port := (&url.URL{Host: r.Host}).Port(); port != "" && s.Domain != "" {
		return s.Domain + ":" + port
	}
	return s.Domain
}

// schemeOf believes a proxy that has ended TLS. Whoever lies about it misleads only themselves.
func schemeOf(r *http.Request) string {
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		return "https"
	}
	return "http"
}

var portLabel = regexp.MustCompile(`^([1-9]\d{0,4})([-x][\w-]+)$`)

// PortOf reads a request's host name. It reports false unless that is a port's.
func (s *Server) PortOf(r *http.Request) (label string, port int, _ bool) {
	first, domain, _ := strings.Cut(strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), "."), ".")
	parts := portLabel.FindStringSubmatch(first)
	if parts == nil || s.Domain == "" || !strings.EqualFold(domain, s.Domain) {
		return "", 0, false
	}
	number, err := strconv.ParseUint(parts[1], 10, 16)
	return parts[2], int(number), err == nil
}

func (s *Server) servePort(w http.ResponseWriter, r *http.Request, label string, port int) {
	refuse := func(err error) {
		MakeInert(w.Header())
		s.explain(r.Context(), err).Write(w)
	}
	box, err := s.everyone.FindByLabel(r.Context(), label)
	d := door{s.server, box, port}
	var issuer Issuer
	switch {
	case err != nil:
	case port == schemas.E2BPort:
		err = jobs.ErrNoSandbox
	case r.Method == http.MethodGet && r.URL.Query().Has(linkParameter):
		if err = d.redeem(w, r); err == nil {
			return
		}
	case !box.Sandbox.Public(port):
		issuer, err = d.admit(r)
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		w.Header().Set("Cache-Control", "private, no-cache") // or a proxy could show it to anyone
	}
	if err != nil {
		refuse(err)
		return
	}
	r, end := issuer.CutIfRevoked(w, r)
	defer end()
	s.Forward(w, r, box, port, refuse)
}

// admit decides on a request for a private port.
func (d door) admit(r *http.Request) (Issuer, error) {
	if issuer, ok := d.hasCookie(r); ok || d.server.Tokens == nil {
		return issuer, refuseOtherPages(r)
	}
	return Issuer{}, d.checkToken(r)
}

func (d door) checkToken(r *http.Request) error {
	token, _ := bearer(r.Header.Get("Authorization"))
	switch owner, known := d.server.Tokens.lookup(cmp.Or(r.Header.Get(tokenHeader), token)); {
	case known && (owner == "" || owner == d.box.Owner):
		return nil
	case known:
		return jobs.ErrNoSandbox
	case d.box.Sandbox.Template != "": // with the status that E2B's users expect
		return Problemf(http.StatusForbidden, "port %d is private: send the sandbox's token as e2b-traffic-access-token", d.port)
	}
	return Problemf(http.StatusUnauthorized,
		`port %d is private: send "Authorization: Bearer TOKEN", or open a link from `+"`rekindle sandbox url`", d.port)
}

// refuseOtherPages keeps a page, such as another sandbox's, from using what its browser
// is let in for. A link may be followed, since the page learns nothing by that. So may a frame be shown, but
// not by a neighbour: another site's frame has a cookie only if it was given a link of its own.
func refuseOtherPages(r *http.Request) error {
	site, origin := r.Header.Get("Sec-Fetch-Site"), r.Header.Get("Origin")
	_, originHost, _ := strings.Cut(origin, "://")
	// Browsers leave out the first for WebSockets, and over plain HTTP.
	own := site == "none" || site == "same-origin" || site == "" && (origin == "" || strings.EqualFold(originHost, r.Host))
	navigates := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Mode") == "navigate"
	if own || navigates && (site == "cross-site" || r.Header.Get("Sec-Fetch-Dest") == "document") {
		return nil
	}
	return Problemf(http.StatusForbidden, "the pages of other origins may call only a public port")
}

// door is one port of one sandbox.
type door struct {
	server *server
	box    *ledger.Entry
	port   int
}

// ticket is "EXPIRY.SIGNATURE". The kind keeps a link and a cookie from standing in for each other.
func (d door) ticket(key ledger.Key, kind string, expires time.Time) string {
	return fmt.Sprintf("%d.%s", expires.Unix(), key.Sign(kind, d.port, expires.Unix()))
}

func (d door) accepts(kind, ticket string) (Issuer, bool) {
	expiry, signature, _ := strings.Cut(ticket, ".")
	expires, err := strconv.ParseInt(expiry, 10, 64)
	if err != nil || time.Now().Unix() >= expires {
		return Issuer{}, false
	}
	return d.server.FindIssuer(d.box.Owner, d.box.Sandbox.Key, func(key ledger.Key) bool { return key.Signed(signature, kind, d.port, expires) })
}

// hasCookie tries each of that name, since a neighbour's page can add its own.
func (d door) hasCookie(r *http.Request) (Issuer, bool) {
	for _, cookie := range r.CookiesNamed(cookieName) {
		if issuer, ok := d.accepts(cookieName, cookie.Value); ok {
			return issuer, true
		}
	}
	return Issuer{}, false
}

func isOwnCookie(cookie string) bool {
	name, _, _ := strings.Cut(cookie, "=")
	return strings.TrimSpace(name) == cookieName
}

// redeem trades a link for a cookie, and sends the browser on without it, so that the guest sees neither.
func (d door) redeem(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	if issuer, ok := d.accepts(linkParameter, query.Get(linkParameter)); ok {
		cookie := &http.Cookie{
			Name: cookieName, Value: d.ticket(issuer.key, cookieName, time.Now().Add(cookieLife)), Path: "/",
			MaxAge: int(cookieLife.Seconds()), HttpOnly: true, SameSite: http.SameSiteLaxMode,
		}
		if schemeOf(r) == "https" { // it then also works in a frame, and only for the site that has framed it
			cookie.Secure, cookie.SameSite, cookie.Partitioned = true, http.SameSiteNoneMode, true
		}
		http.SetCookie(w, cookie)
	} else if _, ok := d.hasCookie(r); !ok {
		return Problemf(http.StatusUnauthorized, "the link has expired, its token was revoked, or it is not for this port; get another with `rekindle sandbox url`")
	}
	query.Del(linkParameter)
	next := url.URL{Scheme: schemeOf(r), Host: r.Host, Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: query.Encode()}
	w.Header().Set("Cache-Control", "no-store")
	http.Redirect(w, r, next.String(), http.StatusSeeOther)
	return nil
}
