package api_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
)

func TestStalledBodiesShutOutNobody(t *testing.T) {
	url := apitest.Serve(t, api.New(apitest.Start(t).Service, api.Config{Tokens: apitest.Tokens(t)}))
	stall := func(declared int, sent string) {
		conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
		if err == nil {
			t.Cleanup(func() { _ = conn.Close() })
			_, err = fmt.Fprintf(conn, "POST /v1/tasks HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s",
				apitest.AliceToken, declared, sent)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	for range 20 {
		stall(8<<20, strings.Repeat(" ", 70<<10))
		stall(1<<20, "{")
	}
	task := `{"image": "a", "input": "` + strings.Repeat("x", 400<<10) + `"}`
	peer{url: url}.with("Authorization", "Bearer "+apitest.AliceToken).do(t, "POST /v1/tasks", task).want(201)
	peer{url: url}.with("Authorization", "Bearer "+apitest.BobToken).do(t, "POST /v1/tasks", task+strings.Repeat(" ", 1<<20)).want(201)
}

func TestBodiesOfUnknownLength(t *testing.T) {
	url := apitest.Start(t).URL + "/v1/tasks/none/retry"
	const changes, limit = `{"memory": "1GiB"}`, 512 << 10
	for size, want := range map[int]int{100: 404, 64 << 10: 404, limit: 404, limit + 1: 413} {
		body := io.MultiReader(strings.NewReader(strings.Repeat(" ", size-len(changes)) + changes))
		resp, err := http.Post(url, "application/json", body)
		if err != nil {
			t.Fatal(err)
		}
		if _ = resp.Body.Close(); resp.StatusCode != want {
			t.Errorf("%d bytes: %s, want %d", size, resp.Status, want)
		}
	}
}
