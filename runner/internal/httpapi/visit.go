package httpapi

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"strconv"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/api"
)

func (h *Handler) newTransport() *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			conn, err := h.Dial(ctx, netip.MustParseAddrPort(address).Port())
			if err != nil {
				return nil, err
			}
			return conn, nil
		},
		// An idle connection takes one of the VM's, which tunnels need too.
		MaxIdleConns: 32, MaxIdleConnsPerHost: 16, IdleConnTimeout: 30 * time.Second,
		DisableCompression: true, MaxResponseHeaderBytes: 256 << 10,
	}
}

var unlogged = log.New(io.Discard, "", 0)

// visit passes a request for a port's URL on to the guest. The server has taken out what the guest may not see.
func (h *Handler) visit(w http.ResponseWriter, r *http.Request, port int) {
	proxy := httputil.ReverseProxy{
		Transport: h.guest, FlushInterval: -1,
		ErrorLog: unlogged, // a guest could fill the log
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "http", "127.0.0.1:"+strconv.Itoa(port), r.In.URL.RawQuery
			api.StripOwnHeaders(r.Out.Header)
			r.Out.Header.Del("Expect")
			for _, name := range []string{"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				r.Out.Header[name] = r.In.Header[name]
			}
		},
		ModifyResponse: func(resp *http.Response) error {
			api.StripOwnHeaders(resp.Header)
			// The proxy leaves the connection open if the guest has switched to a protocol that nobody asked for.
			if body := resp.Body; resp.StatusCode == http.StatusSwitchingProtocols {
				context.AfterFunc(r.Context(), func() { _ = body.Close() }) // it may be closed already
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			p := h.Explain(r.Context(), err)
			if is[*proto.Error](err) || p.Status == http.StatusInternalServerError || p.Status == http.StatusBadRequest {
				p = api.Problemf(http.StatusBadGateway, "port %d gave no answer in HTTP: %.300s", port, p.Detail)
			}
			api.MakeInert(w.Header())
			p.Write(w)
		},
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 is that already
	proxy.ServeHTTP(w, r)
}
