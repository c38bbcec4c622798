package web

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"regexp"
	"strconv"
)

// byteRange is the part of an answer that a guest asks for. A value that lay across its
// edge would not be recognized, so more is fetched, and the margins are dropped after masking.
type byteRange struct {
	first, last int64
	// fromEnd says that it is the final so many bytes, in place of the two above.
	fromEnd int64
}

var rangePattern = regexp.MustCompile(`^bytes=(\d{0,18})-(\d{0,18})$`)

// parseRange returns nil for anything but one valid range.
func parseRange(header string) *byteRange {
	parts := rangePattern.FindStringSubmatch(header)
	if parts == nil {
		return nil
	}
	first, noFirst := strconv.ParseInt(parts[1], 10, 64)
	last, noLast := strconv.ParseInt(parts[2], 10, 64)
	switch {
	case noFirst == nil && noLast != nil:
		return &byteRange{first: first, last: math.MaxInt64}
	case noFirst == nil && first <= last:
		return &byteRange{first: first, last: last}
	case noFirst != nil && last > 0:
		return &byteRange{fromEnd: last}
	}
	return nil
}

func (r *byteRange) widened(margin int64) string {
	switch {
	case r.fromEnd > 0:
		return fmt.Sprintf("bytes=-%d", r.fromEnd+margin)
	case r.last == math.MaxInt64:
		return fmt.Sprintf("bytes=%d-", max(r.first-margin, 0))
	}
	return fmt.Sprintf("bytes=%d-%d", max(r.first-margin, 0), r.last+margin)
}

// narrow cuts a partial answer down to r.
func (r *byteRange) narrow(resp *http.Response) error {
	var from, to int64
	var total string
	if _, err := fmt.Sscanf(resp.Header.Get("Content-Range"), "bytes %d-%d/%s", &from, &to, &total); err != nil || from < 0 || to < from {
		return refusal{errors.New("its partial answer does not say which part it is")}
	}
	first, last := max(r.first, from), min(r.last, to)
	if r.fromEnd > 0 {
		first, last = max(to-r.fromEnd+1, from), to
	}
	resp.ContentLength = last - first + 1
	resp.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", first, last, total))
	if first > last { // only the margin exists
		resp.StatusCode, resp.ContentLength, first = http.StatusRequestedRangeNotSatisfiable, 0, from
		resp.Header.Set("Content-Range", "bytes */"+total)
	}
	resp.Header.Set("Content-Length", strconv.FormatInt(resp.ContentLength, 10))
	resp.Header.Del("Content-Md5")
	resp.Header.Del("Content-Digest")
	_, err := io.CopyN(io.Discard, resp.Body, first-from)
	resp.Body = body{&drainingReader{io.LimitedReader{R: resp.Body, N: resp.ContentLength}, max(to-last, 0)}, resp.Body}
	return err
}

// drainingReader reads past the margin at its end, so that the server's connection can be used again.
type drainingReader struct {
	io.LimitedReader
	margin int64
}

func (r *drainingReader) Read(p []byte) (int, error) {
	n, err := r.LimitedReader.Read(p)
	if r.N == 0 {
		_, _ = io.CopyN(io.Discard, r.R, min(r.margin+1, maxOpening)) // the guest has all that it wants
	}
	return n, err
}
