package network_test

import (
	"bytes"
	"context"
	"crypto/md5"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// oneServer is an outside where every name and address leads to one loopback server.
type oneServer string

func (s oneServer) DialContext(ctx context.Context, network, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, string(s))
}

func (oneServer) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return []netip.Addr{netip.MustParseAddr("93.184.216.34")}, nil
}

// TestLinuxGuest meets what a netstack in the guest's place cannot show: a real
// kernel, C library and virtual network card.
func TestLinuxGuest(t *testing.T) {
	var page []byte // text, since wget stops posting at a zero byte
	for i := range 500_000 {
		page = fmt.Appendln(page, i)
	}
	sum := fmt.Sprintf("%x", md5.Sum(page))
	var box *vm.VM
	started := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/page":
			_, _ = w.Write(page)
		case "/sum":
			body, _ := io.ReadAll(r.Body)
			_, _ = fmt.Fprintf(w, "%x", md5.Sum(body))
		case "/pause":
			_, _ = w.Write(page[:len(page)/2])
			<-started
			if err := box.Pause(); err != nil {
				t.Error(err)
			}
			time.AfterFunc(time.Second, func() { _ = box.Resume() })
			_, _ = w.Write(page[len(page)/2:])
		}
	}))
	t.Cleanup(server.Close)
	box = boot(t, oneServer(server.Listener.Addr().String()))
	close(started)

	for _, c := range []struct{ name, script, want string }{
		{"download", "wget -qO- http://example.org/page | md5sum", sum},
		{"upload", "wget -qO /tmp/page http://example.org/page && wget -qO- --post-file /tmp/page http://example.org/sum", sum},
		{"pause", "wget -qO- http://example.org/pause | md5sum", sum},
		{"host", "wget -qO- http://host.rekindle.internal:8080/page | md5sum", sum},
		{"refused name", "wget -qO- http://example.com/", "bad address"},
		{"refused port", "wget -qO- http://example.org:81/", "Connection refused"},
		{"refused datagram", "nslookup -type=a -timeout=1 example.org 10.1.2.3", "Connection refused"},
	} {
		t.Run(c.name, func(t *testing.T) {
			if got := shell(t, box, c.script); !strings.Contains(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func boot(t *testing.T, outside oneServer) *vm.VM {
	t.Helper()
	box, err := vm.Start(t.Context(), vmtest.Driver(t), vm.Config{
		RootDisk: vmtest.RootDisk(t), VCPUs: 1, Memory: 128 << 20, Disk: 256 << 20,
		Network: network.Config{
			Rules:    []schemas.NetRule{{Domain: "example.org", Port: 80}, {Domain: network.HostName}},
			AllowNet: []network.Range{{Prefix: netip.MustParsePrefix("127.0.0.1/32"), Port: 8080}},
			Dialer:   outside, Resolver: outside,
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := box.Close(); err != nil {
			t.Error(err)
		}
	})
	return box
}

func shell(t *testing.T, box *vm.VM, script string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	var out bytes.Buffer
	process, err := box.Run(ctx, vm.Command{Args: []string{"sh", "-c", script}, Stdout: &out, Stderr: &out})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := process.Wait(ctx); err != nil {
		t.Fatal(err)
	}
	return out.String()
}
