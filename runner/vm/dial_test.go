package vm_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/runner/vm"
)

func TestPortsAndFiles(t *testing.T) {
	ctx, box := testContext(t), boot(t, vm.Config{})
	must(t, box.PutFile(ctx, "/www/page", nil, strings.NewReader("hello")))
	// It returns once it listens.
	prints(t, box, vm.Command{Args: []string{"httpd", "-p", "8080", "-h", "/www"}, Linger: true}, "")

	t.Run("an HTTP client dials the guest", func(t *testing.T) {
		client := http.Client{Transport: &http.Transport{DisableKeepAlives: true,
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return box.Dial(ctx, 8080) },
		}}
		for range 100 { // more than may be open at once
			resp, err := client.Get("http://localhost/page")
			must(t, err)
			body, err := io.ReadAll(resp.Body)
			if must(t, errors.Join(err, resp.Body.Close())); string(body) != "hello" {
				t.Fatalf("got %q", body)
			}
		}
	})
	t.Run("errors are the guest's errno", func(t *testing.T) {
		_, refused := box.Dial(ctx, 9)
		_, missing := box.Open(ctx, "/nothing")
		if !errors.Is(refused, syscall.ECONNREFUSED) || !errors.Is(missing, os.ErrNotExist) {
			t.Errorf("got %v and %v", refused, missing)
		}
	})
	t.Run("a deadline ends a read", func(t *testing.T) {
		conn, err := box.Dial(ctx, 8080)
		must(t, err)
		must(t, conn.SetReadDeadline(time.Now()))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
	t.Run("a broken control connection fails a call, and not the VM", func(t *testing.T) {
		conn, err := box.Dial(ctx, 8080)
		must(t, err)
		must(t, box.Reconnect(ctx))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, vm.ErrInterrupted) {
			t.Errorf("got %v", err)
		}
		must(t, conn.Close())
		prints(t, box, script("cat /www/page"), "hello")
	})
}
