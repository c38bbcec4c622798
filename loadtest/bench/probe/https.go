package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
)

// get asks for $URL at $ADDRESS, whatever the name in it, with $KEY as its token. $HTTP2 chooses that protocol.
func get(read func(io.Reader) error) error {
	request, err := http.NewRequest(http.MethodGet, os.Getenv("URL"), nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+os.Getenv("KEY"))
	transport := http.Transport{ForceAttemptHTTP2: os.Getenv("HTTP2") != "", DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("tcp", os.Getenv("ADDRESS"))
	}}
	reply, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	if reply.StatusCode != http.StatusOK {
		err = errors.New(reply.Status)
	}
	return errors.Join(err, read(reply.Body), reply.Body.Close())
}

func download() error {
	return get(func(body io.Reader) error {
		_, err := io.Copy(io.Discard, body)
		return err
	})
}

// follow sends a byte to $RECEIPTS for each line of a reply.
func follow() error {
	receipts, err := net.Dial("tcp", os.Getenv("RECEIPTS"))
	if err != nil {
		return err
	}
	return get(func(body io.Reader) (err error) {
		lines := bufio.NewScanner(body)
		for err == nil && lines.Scan() {
			_, err = receipts.Write([]byte{0})
		}
		return errors.Join(err, lines.Err())
	})
}
