// Command fetch gets a URL from inside a guest, with $API_KEY as its token, and prints the answer.
//
// Given an address too, it stays, and does so for each request to that. Go reads
// its authorities only once, so later requests show whether those still hold.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
)

func main() {
	switch len(os.Args) {
	case 2:
		if err := fetch(os.Stdout); err != nil {
			log.Fatal(err)
		}
	case 3:
		log.Fatal(http.ListenAndServe(os.Args[2], http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if err := fetch(w); err != nil {
				_, _ = fmt.Fprintln(w, err) // the test sees an empty answer as a failure too
			}
		})))
	default:
		log.Fatal("usage: fetch URL [ADDRESS]")
	}
}

func fetch(out io.Writer) error {
	req, err := http.NewRequest(http.MethodGet, os.Args[1], nil)
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+os.Getenv("API_KEY"))
	req.Close = true // so each request has a handshake
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close() //nolint:errcheck // It was only read.
	_, err = io.Copy(out, resp.Body)
	return err
}
