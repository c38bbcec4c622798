package research

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"
)

const (
	maxPageBytes = 64 << 20
	fetchTimeout = time.Minute
	maxResets    = 3
)

// refusal is the HTTP status of a site that did not give its page.
type refusal int

func (r refusal) Error() string {
	return fmt.Sprintf("the site answered %d %s", int(r), http.StatusText(int(r)))
}

// fetch returns a page's body and its content type. As any crawler would, it
// tries again if its connection is reset, which is all that it sees of a restore.
func fetch(ctx context.Context, address string, waitWhileBusy bool) (body []byte, contentType string, err error) {
	for resets := 0; ; {
		body, contentType, err = fetchOnce(ctx, address)
		switch {
		case isReset(err) && resets < maxResets:
			resets++
		case waitWhileBusy && errors.Is(err, refusal(http.StatusServiceUnavailable)):
			time.Sleep(time.Second)
		default:
			return body, contentType, err
		}
	}
}

// isReset includes a refusal, which is how a reset looks while connecting.
func isReset(err error) bool {
	return errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EPIPE)
}

func fetchOnce(ctx context.Context, address string) (body []byte, contentType string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, fetchTimeout, fmt.Errorf("no full answer within %v", fetchTimeout))
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, "", err
	}
	req.Close = true // the next page is most likely on another site
	req.Header.Set("User-Agent", "rekindle-research/1")
	req.Header.Set("Accept", "text/html, text/*;q=0.9")
	req.Header.Set("Accept-Encoding", "gzip") // by hand, so that net/http leaves the unpacking to gunzip
	resp, err := http.DefaultClient.Do(req)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err // the report gives the address already
	}
	if err != nil {
		return nil, "", err
	}
	defer resp.Body.Close() //nolint:errcheck // only read from
	if resp.StatusCode >= http.StatusMultipleChoices {
		return nil, "", refusal(resp.StatusCode)
	}
	body, err = readAll(resp.Body, resp.ContentLength)
	if err == nil && strings.EqualFold(resp.Header.Get("Content-Encoding"), "gzip") {
		body, err = gunzip(body)
	}
	return body, resp.Header.Get("Content-Type"), err
}

func gunzip(packed []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, fmt.Errorf("unpack page: %w", err)
	}
	size := binary.LittleEndian.Uint32(packed[len(packed)-4:]) // gzip ends with the unpacked size
	return readAll(r, int64(size))
}

// readAll allocates once if the expected size is right. A buffer that grows by
// doubling would need three times the page's size at its peak.
func readAll(r io.Reader, expected int64) ([]byte, error) {
	if expected < 0 || expected > maxPageBytes {
		expected = 0
	}
	buf := bytes.NewBuffer(make([]byte, 0, expected+bytes.MinRead))
	if _, err := buf.ReadFrom(io.LimitReader(r, maxPageBytes+1)); err != nil {
		return nil, fmt.Errorf("read page: %w", err)
	}
	if buf.Len() > maxPageBytes {
		return nil, fmt.Errorf("the page is larger than %d MiB", maxPageBytes>>20)
	}
	return buf.Bytes(), nil
}
