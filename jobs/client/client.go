// Package client submits and follows Rekindle tasks, and drives sandboxes, over HTTP.
//
// A [Client] rides out a restart of its server: calls that are safe to repeat
// are repeated, and followers of events and output resume where they were,
// with nothing lost or seen twice. A server that it has never reached is
// reported at once, as an [*UnreachableError]. What the server refuses is a
// [*Problem]. A server that is silent for 20 seconds, even to a check of its
// health, counts as down. One that answers that may take as long as it needs.
package client

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/rekindle-vm/rekindle/jobs/internal/silence"
)

// DefaultURL is where `rekindle dev` listens.
const DefaultURL = "http://127.0.0.1:8420"

// Client calls one Rekindle server, or several behind one address. It is safe
// for concurrent use.
type Client struct {
	base           *url.URL
	token, caFile  string
	http           http.Client
	callPatience   time.Duration
	followPatience time.Duration
	onOutage       func(error)
	onSkippedFile  func(name string)
	onUpload       func(bytes int)
	masked         bool
	reached        atomic.Bool // the address is right, so a refused connection is an outage
}

// Option adjusts a [Client].
type Option func(*Client)

// WithToken sends token with every request.
func WithToken(token string) Option {
	return func(c *Client) { c.token = strings.TrimSpace(token) }
}

// WithCAFile also trusts the certificate authorities in a PEM file, unless the
// path is empty. A transport from [WithHTTPClient] is left as it is.
func WithCAFile(path string) Option {
	return func(c *Client) { c.caFile = path }
}

// WithHTTPClient sends requests through hc. Leave its Timeout zero, or it cuts long transfers,
// and do not limit its connections, since the check of the server's health needs one.
func WithHTTPClient(hc *http.Client) Option {
	return func(c *Client) { c.http = *hc }
}

// WithPatience sets how long an outage may last before a call fails; zero
// repeats nothing. The defaults are 30 seconds, and 10 minutes for
// [Client.Events], [Client.Logs], [Client.Wait] and [Sandbox.Attach].
func WithPatience(d time.Duration) Option {
	return func(c *Client) { c.callPatience, c.followPatience = d, d }
}

// WithOutageHandler has report called once for each outage that a call starts to wait out.
func WithOutageHandler(report func(cause error)) Option {
	return func(c *Client) { c.onOutage = report }
}

// WithSkippedFileHandler has report called for each pipe, socket or device that
// a copy of a folder to this machine leaves out. A guest chose the name.
func WithSkippedFileHandler(report func(name string)) Option {
	return func(c *Client) { c.onSkippedFile = report }
}

// WithUploadHandler has report called with the size of each piece of a local file or image that is sent.
func WithUploadHandler(report func(bytes int)) Option {
	return func(c *Client) { c.onUpload = report }
}

// WithMaskedFiles has the values of secrets replaced with *** in every file and
// listing that is read, as they are in output. Folders cannot be copied out then.
func WithMaskedFiles() Option {
	return func(c *Client) { c.masked = true }
}

// New returns a client of the server at serverURL. It makes no request.
func New(serverURL string, opts ...Option) (*Client, error) {
	base, err := parseURL(serverURL)
	if err != nil {
		return nil, err
	}
	c := &Client{
		base: base, callPatience: 30 * time.Second, followPatience: 10 * time.Minute,
		onOutage: func(error) {}, onSkippedFile: func(string) {}, onUpload: func(int) {},
	}
	for _, opt := range opts {
		opt(c)
	}
	if strings.ContainsFunc(c.token, unicode.IsControl) {
		return nil, errors.New("the token holds a line break or another control character")
	}
	if c.caFile != "" && c.http.Transport == nil {
		if c.http.Transport, err = transportWithCA(c.caFile); err != nil {
			return nil, fmt.Errorf("read certificate authorities: %w", err)
		}
	}
	if c.http.Transport == nil {
		c.http.Transport = http.DefaultTransport
	}
	c.http.Transport = &silence.Transport{Next: c.http.Transport, Health: base.Path + "/healthz"}
	// A followed redirect would turn a submission into a listing, and look like success.
	c.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return c, nil
}

// FromEnv returns a client of $REKINDLE_URL, else [DefaultURL], that sends
// $REKINDLE_TOKEN and also trusts $REKINDLE_CA_FILE.
func FromEnv(opts ...Option) (*Client, error) {
	opts = append([]Option{WithToken(os.Getenv("REKINDLE_TOKEN")), WithCAFile(os.Getenv("REKINDLE_CA_FILE"))}, opts...)
	return New(cmp.Or(os.Getenv("REKINDLE_URL"), DefaultURL), opts...)
}

func parseURL(text string) (*url.URL, error) {
	full := strings.TrimSpace(text)
	if !strings.Contains(full, "://") {
		full = "http://" + full
	}
	u, err := url.Parse(full)
	if err != nil || u.Hostname() == "" || u.RawQuery != "" || (u.Scheme != "http" && u.Scheme != "https") {
		return nil, fmt.Errorf("server address %q is not an HTTP URL such as %s", text, DefaultURL)
	}
	u.Path, u.RawPath = strings.TrimRight(u.Path, "/"), ""
	return u, nil
}

func transportWithCA(caFile string) (http.RoundTripper, error) {
	pem, err := os.ReadFile(caFile)
	if err != nil {
		return nil, err
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", caFile)
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	return transport, nil
}
