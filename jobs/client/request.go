package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v4"
	"go.opentelemetry.io/otel/propagation"

	"github.com/rekindle-vm/rekindle/jobs/internal/silence"
	"github.com/rekindle-vm/rekindle/schemas"
)

type request struct {
	method string // GET when empty
	path   string // not escaped
	query  url.Values
	header http.Header
	body   any  // an io.Reader is sent as it is, anything else as JSON
	once   bool // acting on it twice would do harm
	// needsVM marks a call that may find the fleet full. Its 503 is returned at once, and not retried.
	needsVM bool
}

func taskPath(id, rest string) (string, error) { return pathOf("task", "/v1/tasks/", id, rest) }

// pathOf checks id, since one with a slash or dots would reach another route.
func pathOf(kind, collection, id, rest string) (string, error) {
	if !schemas.ValidID(id) {
		return "", &Problem{Status: http.StatusNotFound, Field: "id", Detail: fmt.Sprintf("%q is not a %s id: ids are 1 to 64 letters, digits, - and _", id, kind)}
	}
	return collection + id + rest, nil
}

// call sends req until it is answered, and decodes the answer into out unless that is nil.
func (c *Client) call(ctx context.Context, req request, out any) error {
	return c.retryRequest(ctx, req, func() error { return c.exchange(ctx, req, out) })
}

// download is call for an answer of any length. The caller closes the body.
func (c *Client) download(ctx context.Context, req request) (body io.ReadCloser, header http.Header, err error) {
	err = c.retryRequest(ctx, req, func() (err error) {
		body, header, err = c.send(ctx, req)
		return err
	})
	return body, header, err
}

func (c *Client) exchange(ctx context.Context, req request, out any) error {
	body, _, err := c.send(ctx, req)
	if err != nil {
		return err
	}
	defer discard(body)
	data, err := io.ReadAll(body)
	if err != nil || out == nil {
		return err
	}
	if err := json.Unmarshal(data, out); err != nil {
		return fmt.Errorf("%s does not answer as a Rekindle server does: %w", c.base.Redacted(), err)
	}
	return nil
}

// send makes one request. The caller closes the body.
func (c *Client) send(ctx context.Context, req request) (io.ReadCloser, http.Header, error) {
	r, err := c.build(ctx, req)
	if err != nil {
		return nil, nil, err
	}
	resp, err := c.http.Do(r)
	if err != nil {
		return nil, nil, c.unreachable(err)
	}
	c.reached.Store(true)
	if resp.StatusCode >= http.StatusMultipleChoices {
		defer discard(resp.Body)
		return nil, nil, readProblem(resp)
	}
	return remoteBody{resp.Body, c}, resp.Header, nil
}

func (c *Client) build(ctx context.Context, req request) (*http.Request, error) {
	body, contentType, err := encode(req.body)
	if err != nil {
		return nil, err
	}
	u := *c.base
	u.Path += req.path
	u.RawQuery = req.query.Encode()
	r, err := http.NewRequestWithContext(ctx, req.method, u.String(), body)
	if err != nil {
		return nil, err
	}
	if body != nil {
		r.Header.Set("Content-Type", contentType)
	}
	maps.Copy(r.Header, req.header)
	if c.token != "" {
		r.Header.Set("Authorization", "Bearer "+c.token)
	}
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(r.Header))
	return r, nil
}

func encode(body any) (r io.Reader, contentType string, err error) {
	switch body := body.(type) {
	case nil:
		return nil, "", nil
	case io.Reader:
		return body, "application/octet-stream", nil
	}
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false) // a task's input arrives as it was given
	return &buf, "application/json", enc.Encode(body)
}

func (c *Client) unreachable(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err // it only repeats the URL
	}
	return &UnreachableError{URL: c.base.Redacted(), Err: err}
}

// remoteBody marks a cut-off answer as an outage, unlike one that makes no sense.
type remoteBody struct {
	io.ReadCloser
	client *Client
}

func (b remoteBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.client.unreachable(err)
	}
	return n, err
}

// discard closes what was only read, and so has nothing to lose.
func discard(c io.Closer) { _ = c.Close() }

// retryRequest calls try, which sends req, as often as req allows.
func (c *Client) retryRequest(ctx context.Context, req request, try func() error) error {
	return c.retry(ctx, c.callPatience, req.once, func(func()) error {
		err := try()
		if req.needsVM && errors.Is(err, ErrUnavailable) {
			return backoff.Permanent(err)
		}
		return err
	})
}

// retry repeats try through outages that last no longer than patience. A
// long-running try, such as a follower's, calls recovered once it is served
// again, so that the next outage gets the whole of the patience.
func (c *Client) retry(ctx context.Context, patience time.Duration, once bool, try func(recovered func()) error) error {
	delays := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(100*time.Millisecond), backoff.WithMaxInterval(2*time.Second), backoff.WithMaxElapsedTime(0))
	var began time.Time
	for {
		err := try(func() { began = time.Time{} })
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if final, ok := errors.AsType[*backoff.PermanentError](err); ok {
			return final.Err
		}
		if err == nil || patience <= 0 || !c.retryable(err, once) {
			return err
		}
		if began.IsZero() {
			if began = time.Now(); errors.Is(err, silence.Err) {
				began = began.Add(-silence.Limit)
			}
			delays.Reset()
			c.onOutage(err)
		} else if time.Since(began) > patience {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(delays.NextBackOff()):
		}
	}
}

func (c *Client) retryable(err error, once bool) bool {
	if _, ok := errors.AsType[*UnreachableError](err); !ok {
		return !once && errors.Is(err, ErrUnavailable)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return c.reached.Load() // nothing was sent
	}
	// At first contact, only a dropped connection is worth a retry; a bad certificate, say, is not.
	return !once && (c.reached.Load() || dropped(err))
}

func dropped(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
