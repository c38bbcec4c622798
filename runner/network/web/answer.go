package web

import (
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/klauspost/compress/zstd"
)

// askInTheClear has a request's answer come in a form that can be masked. It returns the range that the guest wants, if any.
func (m mask) askInTheClear(header http.Header) *byteRange {
	header.Set("Accept-Encoding", "identity")
	header.Del("Sec-Websocket-Extensions")
	header.Del("Request-Range") // an old name of Range, which some servers still know
	if header.Get("Grpc-Accept-Encoding") != "" {
		header.Set("Grpc-Accept-Encoding", "identity")
	}
	wanted := parseRange(header.Get("Range"))
	if header.Del("Range"); wanted != nil { // with several, the guest gets the whole
		header.Set("Range", wanted.widened(int64(m.longest())))
	}
	return wanted
}

// answer masks all of an answer, or says why it cannot.
func (m mask) answer(resp *http.Response, wanted *byteRange) error {
	m.header(resp.Header)
	m.header(resp.Trailer)
	resp.Status = m.text(resp.Status)
	resp.Header.Del("Alt-Svc") // HTTP/3 is not relayed
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return m.webSocket(resp)
	}
	if resp.Body == http.NoBody || resp.Request.Method == http.MethodHead {
		return nil
	}
	if err := decompress(resp); err != nil {
		return err
	}
	resp.Body = body{m.reader(resp.Body), closeThen{resp.Body, func() { m.header(resp.Trailer) }}}
	if resp.StatusCode == http.StatusPartialContent && wanted != nil {
		return wanted.narrow(resp)
	}
	return nil
}

type body struct {
	io.Reader
	io.Closer
}

// closeThen is for trailers, which the proxy passes on once it has closed the body.
type closeThen struct {
	io.Closer
	then func()
}

func (c closeThen) Close() error {
	defer c.then()
	return c.Closer.Close()
}

// maxWindow is the most that HTTP lets zstd refer back to.
const maxWindow = 8 << 20

// decompress is for a server that compresses though it was asked not to.
func decompress(resp *http.Response) (err error) {
	var plain io.ReadCloser
	switch coding := strings.ToLower(strings.Join(resp.Header.Values("Content-Encoding"), ",")); coding {
	case "", "identity":
		return nil
	case "gzip", "x-gzip":
		plain, err = gzip.NewReader(resp.Body)
	case "deflate":
		plain, err = zlib.NewReader(resp.Body)
	case "zstd":
		var decoder *zstd.Decoder
		if decoder, err = zstd.NewReader(resp.Body, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow)); err == nil {
			plain = decoder.IOReadCloser()
		}
	default:
		return refusal{fmt.Errorf("its answer is encoded as %.20q, in which a secret could not be masked", coding)}
	}
	if err != nil || resp.StatusCode == http.StatusPartialContent {
		return refusal{errors.New("its answer does not decompress, so a secret could not be masked in it")}
	}
	resp.Header.Del("Content-Encoding")
	resp.Header.Del("Content-Length")
	resp.Body, resp.ContentLength = body{plain, resp.Body}, -1
	return nil
}
