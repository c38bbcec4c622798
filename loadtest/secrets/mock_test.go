package secrets

import (
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
)

const (
	firstValue  = "sk-first-Zq3vB8xKd02LmWn7TyHc5RgJ"
	secondValue = "sk-other-u6PaE1sNf94VbXo8CiDk2YwM"
)

var masked = strings.Repeat("*", len(firstValue))

func credential(r *http.Request) string {
	_, password, _ := r.BasicAuth()
	return cmp.Or(password, r.Header.Get("X-Api-Key"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
}

// caller names the value that a request has brought.
func caller(r *http.Request) string {
	return cmp.Or(map[string]string{firstValue: "first", secondValue: "second"}[credential(r)], "stranger")
}

// greeting is what a guest gets from /hello, if the API has seen one of the values.
func greeting(who, protocol string) string {
	return fmt.Sprintf("hello %s over %s with %s\n", who, protocol, masked)
}

// newMock ignores errors of writing, which the guest's output shows.
func newMock() *http.ServeMux {
	mock := http.NewServeMux()
	mock.HandleFunc("/hello", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, "hello %s over %s with %s\n", caller(r), r.Proto, credential(r))
	})
	mock.HandleFunc("/echo", echo)
	return mock
}

// echo sends the credential back in a header, and compressed: whole, in base64, and a byte at a time.
func echo(w http.ResponseWriter, r *http.Request) {
	value := credential(r)
	w.Header().Set("X-Echo", value)
	w.Header().Set("Content-Encoding", "gzip")
	body := gzip.NewWriter(w)
	_, _ = fmt.Fprintf(body, "echo for %s: %s %s ", caller(r), value, base64.StdEncoding.EncodeToString([]byte(value)))
	for _, b := range []byte(value + "\n") {
		_, _ = body.Write([]byte{b})
		_ = body.Flush()
		w.(http.Flusher).Flush()
	}
	_ = body.Close()
}
