package dashboard

import (
	"errors"
	"fmt"
	"html/template"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/coder/websocket"

	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// What the page in testdata reports of a port that it can use, and of one that it cannot.
const (
	allWorks   = "fetch=data post=sent script=ran events=event socket=message"
	allRefused = "fetch=refused post=refused script=refused events=refused socket=refused"
)

// testPorts needs real sandboxes, since a simulated one has no network.
func testPorts(b browser) {
	dir, tokens := b.TempDir(), filepath.Join(b.TempDir(), "tokens")
	check(os.WriteFile(tokens, []byte("owner alice "+apitest.AliceToken+"\n"), 0o600))
	dev := rig.QuickDev(b, dir, "--token-file", tokens, "--allow-net", "127.0.0.0/8")
	dev.Token = apitest.AliceToken
	api, site := dev.Client(b), new(site)

	// Busybox has no server for WebSockets, so each sandbox relays its port to one in this process.
	const host = "host.rekindle.internal"
	port := must(url.Parse(apitest.Serve(b, site))).Port()
	spec := schemas.SandboxSpec{
		Image: "oci:" + imagetest.Layout(b, rig.Busybox(b)), Memory: 64 * schemas.MiB,
		Command: []string{"nc", "-ll", "-p", "8000", "-e", "nc", host, port}, Network: schemas.Network{Allow: []string{host + ":" + port}},
	}
	for _, id := range []string{"hostile", "neighbour"} {
		spec.ID = id
		must(api.CreateSandbox(rig.Context(b), spec))
		rig.Eventually(b, id+" listens", func() bool {
			return must(api.Sandbox(id).Exec(rig.Context(b), schemas.Exec{Command: []string{"nc", "127.0.0.1", "8000", "-e", "true"}})).ExitCode == 0
		})
	}

	// Directly below localhost, each port is a site of its own, and a browser keeps their cookies apart by itself.
	// Below any longer domain, as in production, only the server does.
	oneSite := rig.Start(b, exec.Command(rig.Program(b), "server", "--listen", "127.0.0.1:0", "--domain", "ports.localhost",
		"--token-file", tokens, "--nats-url", dev.NATSURL, "--redis-url", "unix://"+filepath.Join(dir, "redis", "redis.sock")))
	for domain, server := range map[string]*rig.Daemon{"localhost": dev, "ports.localhost": oneSite} {
		b.run(domain, func(b browser) {
			b.navigate(server.URL)
			signIn(b, apitest.AliceToken)
			testHostilePage(b, api, site, domain)
		})
	}

	b.open("#/sandboxes/neighbour")
	b.see("[aria-label=Traffic] tbody tr", "^"+host+":"+port+`\s[1-9]\d*\s[1-9]`)
	b.photograph("sandbox-traffic")
}

func testHostilePage(b browser, api *client.Client, site *site, domain string) {
	neighbour, hostile := openPort(b, "neighbour", domain), openPort(b, "hostile", domain)
	for _, tab := range []browser{neighbour, hostile} {
		tab.resolves(allWorks, "report(use(location.origin))")
	}

	hostile.resolves("opener=false referrer= cookie=own=1 storage=0 frame=refused api=refused delete=refused submit=tried ownAPI=not found",
		"report(pry(%s))", b.eval("location.origin"))
	if _, err := api.Status(b.Context(), "planted"); !errors.Is(err, client.ErrNotFound) {
		b.Errorf("the task that the page submitted: %v", err)
	}

	const useNeighbour = "report(use(%s))"
	origin, before := neighbour.eval("location.origin"), site.requests()
	hostile.resolves(allRefused, useNeighbour, origin)
	if got := strings.TrimPrefix(site.requests(), before); got != "" {
		b.Errorf("requests have reached the neighbour's private port:\n%s", got)
	}

	// The same attempts succeed on a public port, so it is privacy that stopped them.
	b.open("#/sandboxes/neighbour")
	b.see("h1", "^neighbour$")
	b.choose("main", "Make a port public")
	b.press("8000" + enter)
	b.see("[aria-label=Ports]", `8000\s+public`)
	hostile.resolves(allWorks, useNeighbour, origin)
	b.choose("[aria-label=Ports]", "Make private")
	b.see("[aria-label=Ports]", "All ports are private")
	hostile.resolves(allRefused, useNeighbour, origin)

	seen := site.requests()
	rig.Contains(b, seen, "Cookie: own=1")
	for _, secret := range []string{"rekindle_port", "rekindle_link", "Authorization", apitest.AliceToken, b.eval("location.host")} {
		if strings.Contains(seen, secret) {
			b.Errorf("a sandbox's server has seen %s:\n%s", secret, seen)
		}
	}
}

// openPort opens a sandbox's port 8000 from the dashboard, and returns the new tab.
func openPort(b browser, id, domain string) browser {
	b.open("#/sandboxes/" + id)
	b.see("h1", "^"+id+"$")
	b.choose("main", "Open a port")
	b.press("8000" + enter)
	host := fmt.Sprintf("8000-%s.%s:%s", id, domain, b.eval("location.port"))
	tab := b.findTab("http://" + host + "/")
	tab.see("h1", "^"+host+"$")
	tab.await("^complete$", "document.readyState")
	return tab
}

// site is the web server of every sandbox. It welcomes any origin, so that only Rekindle can turn one away.
type site struct {
	mu  sync.Mutex
	log strings.Builder
}

// requests returns the heads of all requests so far.
func (s *site) requests() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.log.Write(must(httputil.DumpRequest(r, false)))
	s.mu.Unlock()

	w.Header().Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
	w.Header().Set("Access-Control-Allow-Credentials", "true")
	w.Header().Set("Cross-Origin-Resource-Policy", "cross-origin")
	reply := func(contentType, text string) {
		w.Header().Set("Content-Type", contentType)
		must(io.WriteString(w, text))
	}
	switch r.URL.Path {
	case "/":
		http.SetCookie(w, &http.Cookie{Name: "own", Value: "1"})
		check(must(template.ParseFiles("testdata/hostile.html")).Execute(w, r.Host))
	case "/data":
		reply("text/plain", "data")
	case "/script":
		reply("text/javascript", ";")
	case "/events":
		reply("text/event-stream", "data: event\n\n")
		check(http.NewResponseController(w).Flush())
		<-r.Context().Done() // the event must arrive while the stream is open
	case "/socket":
		socket := must(websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true}))
		check(socket.Write(r.Context(), websocket.MessageText, []byte("message")))
		<-socket.CloseRead(r.Context()).Done()
	default:
		w.WriteHeader(http.StatusNotFound)
		reply("text/plain", "not found")
	}
}
