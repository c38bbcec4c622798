package secrets

import (
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
)

// enclosedVariable tells the test program that it has namespaces of its own.
const enclosedVariable = "REKINDLE_TEST_ENCLOSED"

// siteAddress is public to a runner. Only the test's network answers for it.
const siteAddress = "93.184.216.1"

// TestBehindAProxy needs a network of its own, since no proxy is used for loopback.
func TestBehindAProxy(t *testing.T) {
	t.Parallel()
	if os.Getenv(enclosedVariable) == "" {
		runEnclosed(t)
		return
	}
	routeSites(t, "api.example open.example direct.example denied.example registry.example")
	w, proxy := newWorld(t, siteAddress+":443"), startProxy(t)
	w.env = append(w.env, "HTTPS_PROXY="+proxy.URL, "NO_PROXY=direct.example")
	w.startDev(t, "--trust-proxy")

	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	w.mock.Handle("/v2/", images)
	uploads := httptest.NewServer(images)
	defer uploads.Close()
	ref, err := name.ParseReference(uploads.Listener.Addr().String() + "/small")
	check(t, err)
	check(t, remote.Write(ref, smallImage(t)))

	// Only the proxy can look up inner.example.
	w.setSecret(t, "API_KEY", firstValue, "--host", "api.example", "--host", "direct.example", "--host", "inner.example")
	got := w.run(t, "registry.example/small", `for site in api direct inner open; do fetch https://$site.example/hello; done; ! fetch https://denied.example`,
		"--id", "proxied", "--network", "api.example,direct.example,inner.example,open.example",
		"--file", w.api.AuthorityFile, "--env", "SSL_CERT_FILE=authority.pem").OK(t)
	rig.Contains(t, got, strings.Repeat(greeting("first", "HTTP/2.0"), 3)+"hello stranger over HTTP/2.0 with rekindle-secret-API_KEY")
	rig.Contains(t, w.warnings(t, "proxied"), "denied.example")
	equal(t, proxy.asked(), "api.example:443 inner.example:443 open.example:443 registry.example:443")
}

// runEnclosed runs the test again, in new network and mount namespaces.
func runEnclosed(t *testing.T) {
	cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), enclosedVariable+"=1"), t.Output(), t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if attr := cmd.SysProcAttr; os.Geteuid() != 0 {
		attr.Cloneflags = syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := cmd.Start(); err != nil {
		t.Skipf("namespaces need root or user namespaces: %v", err)
	}
	check(t, cmd.Wait())
}

// routeSites has the names lead to siteAddress. That is routed and not assigned, so a runner does not take it for its host's own.
func routeSites(t *testing.T, names string) {
	lo, err := netlink.LinkByName("lo")
	if check(t, err); lo.Attrs().Flags&net.FlagUp != 0 {
		t.Fatal("this network namespace is in use")
	}
	check(t, netlink.LinkSetUp(lo))
	check(t, netlink.RouteAdd(&netlink.Route{
		LinkIndex: lo.Attrs().Index, Dst: netlink.NewIPNet(net.ParseIP(siteAddress)), Src: net.IPv4(127, 0, 0, 1),
		Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST,
	}))
	check(t, unix.Mount(writeFile(t, "hosts", siteAddress+" "+names+"\n"), "/etc/hosts", "", unix.MS_BIND, ""))
}

// mockProxy leads every tunnel to siteAddress.
type mockProxy struct {
	*httptest.Server
	hosts sync.Map
}

func startProxy(t *testing.T) *mockProxy {
	p := &mockProxy{}
	p.Server = httptest.NewServer(p)
	t.Cleanup(p.Close)
	return p
}

// ServeHTTP ignores errors, which the task's output shows.
func (p *mockProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.hosts.Store(r.Host, nil)
	site, err := net.Dial("tcp", siteAddress+":443")
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	client, sent, _ := http.NewResponseController(w).Hijack()
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(site, sent)
		_ = site.Close()
	}()
	_, _ = io.Copy(client, site)
	_ = client.Close()
}

// asked lists the hosts that it was asked for, in order of name.
func (p *mockProxy) asked() string {
	var hosts []string
	for host := range p.hosts.Range {
		hosts = append(hosts, host.(string))
	}
	slices.Sort(hosts)
	return strings.Join(hosts, " ")
}
