package api

import (
	"log/slog"
	"maps"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
)

// A visit is a request for a port of a sandbox. It keeps its own path and host name
// on its way to the runner, so these headers address it. No guest sees or sends one.
const (
	headerPrefix     = "Rekindle-"
	sandboxHeader    = headerPrefix + "Sandbox"
	portHeader       = headerPrefix + "Port"
	passHeader       = headerPrefix + "Pass"
	turnedAwayHeader = headerPrefix + "Turned-Away"
)

// Visit is where a server has sent a request.
type Visit struct {
	Sandbox string
	Port    int
	pass    string
}

// VisitOf is for a runner. It reports false if the request is a call of the API.
func VisitOf(r *http.Request) (Visit, bool) {
	port, err := strconv.Atoi(r.Header.Get(portHeader))
	return Visit{r.Header.Get(sandboxHeader), port, r.Header.Get(passHeader)}, err == nil
}

// SignedBy reports whether a server that knows the key has let the visit in.
func (v Visit) SignedBy(key ledger.Key) bool { return key.Signed(v.pass, "visit", v.Port) }

// StripOwnHeaders removes those that only servers and runners may see or send.
func StripOwnHeaders(header http.Header) {
	maps.DeleteFunc(header, func(name string, _ []string) bool { return strings.HasPrefix(name, headerPrefix) })
}

// Forward passes a request that has been let in to a port, and wakes the sandbox
// if need be. It takes out the caller's credentials. If it fails, it calls refuse.
func (s *Server) Forward(w http.ResponseWriter, r *http.Request, box *ledger.Entry, port int, refuse func(error)) {
	if box.Sandbox.Key == "" {
		refuse(errNoKey)
		return
	}
	d := &delivery{server: s.server, ctx: r.Context(), id: box.SandboxID(), visit: true, locate: func() (string, error) {
		awake, err := s.everyone.Visit(r.Context(), box)
		if err != nil {
			return "", err
		}
		return awake.Sandbox.Address, nil
	}}
	proxy := httputil.ReverseProxy{
		Transport:     d,
		FlushInterval: -1,
		ErrorLog:      slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
		ErrorHandler:  func(_ http.ResponseWriter, _ *http.Request, err error) { refuse(err) },
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.RawQuery = r.In.URL.RawQuery // which is the guest's to make sense of
			r.SetXForwarded()
			r.Out.Header.Set("X-Forwarded-Proto", schemeOf(r.In))
			if host := box.Sandbox.HostHeader; host != "" {
				r.Out.Host = strings.ReplaceAll(host, "${PORT}", strconv.Itoa(port))
			}
			s.stripCredentials(r.Out.Header)
			r.Out.Header.Set(sandboxHeader, d.id)
			r.Out.Header.Set(portHeader, strconv.Itoa(port))
			r.Out.Header.Set(passHeader, box.Sandbox.Key.Sign("visit", port))
		},
		ModifyResponse: func(resp *http.Response) error {
			confine(resp.Header)
			for name := range w.Header() { // the caller's own take precedence
				resp.Header.Del(name)
			}
			return nil
		},
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 is that already
	proxy.ServeHTTP(w, r)
}

var errNoKey = Problemf(http.StatusConflict, "the sandbox is from before an upgrade, and gets its URLs when it is next woken")

// stripCredentials leaves those that are the guest's own business.
func (s *server) stripCredentials(header http.Header) {
	StripOwnHeaders(header)
	for _, name := range []string{"Authorization", "X-Api-Key"} {
		if slices.ContainsFunc(header[name], s.holdsToken) {
			header.Del(name)
		}
	}
	var cookies []string
	for _, line := range header["Cookie"] {
		for cookie := range strings.SplitSeq(line, ";") {
			if !isOwnCookie(cookie) {
				cookies = append(cookies, strings.TrimSpace(cookie))
			}
		}
	}
	if header.Del("Cookie"); len(cookies) > 0 {
		header.Set("Cookie", strings.Join(cookies, "; "))
	}
}

func (s *server) holdsToken(value string) bool {
	return s.Tokens != nil && slices.ContainsFunc(strings.Fields(value), func(word string) bool {
		_, known := s.Tokens.lookup(word)
		return known
	})
}

// confine removes from a guest's answer what would reach beyond its own origin, or steer a proxy on the way.
func confine(header http.Header) {
	StripOwnHeaders(header)
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		return strings.HasPrefix(name, "X-Accel-") || name == "Clear-Site-Data"
	})
	header.Set("X-Accel-Buffering", "no")
	var cookies []string
	for _, cookie := range header["Set-Cookie"] {
		if !isOwnCookie(cookie) {
			cookies = append(cookies, withoutDomain(cookie))
		}
	}
	header["Set-Cookie"] = cookies
}

// withoutDomain keeps a cookie to the host that sets it.
func withoutDomain(cookie string) string {
	parts := strings.Split(cookie, ";")
	attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool {
		name, _, _ := strings.Cut(attribute, "=")
		return strings.EqualFold(strings.TrimSpace(name), "Domain")
	})
	return strings.Join(parts[:1+len(attributes)], ";")
}
