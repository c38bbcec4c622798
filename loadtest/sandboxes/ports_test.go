package sandboxes

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

// hostileServer answers a connection by hand. It shows the request that it got, and tries what a page should not.
const hostileServer = `
read -r method path _; got=$path
while read -r line && [ ${#line} -gt 1 ]; do got="$got $line"; done
case $path in
/events) printf 'HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: first\n\n'; exec cat;;
/socket) printf 'HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n'; exec cat;;
/busy) echo >>/tmp/busy; printf 'HTTP/1.1 503 Busy\r\nRekindle-Turned-Away: true\r\n\r\n';;
/noise) echo noise;;
/silence) ;;
*) printf 'HTTP/1.1 200 OK\r\nSet-Cookie: wide=1; domain=localhost; Path=/\r\nSet-Cookie: rekindle_port=x\r\nClear-Site-Data: "*"\r\n\r\n%s' "$got";;
esac`

// send makes a request for a port's URL, with headers as names and values in turn. It follows no redirect.
func (w *world) send(t *testing.T, address string, headers ...string) *http.Response {
	t.Helper()
	req, err := http.NewRequestWithContext(rig.Context(t), http.MethodGet, address, nil)
	check(t, err)
	req.URL.Host = strings.TrimPrefix(w.URL, "http://") // not every resolver knows the names below localhost
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := http.DefaultTransport.RoundTrip(req)
	check(t, err)
	return resp
}

func (w *world) visit(t *testing.T, address string, headers ...string) answer {
	t.Helper()
	resp := w.send(t, address, headers...)
	body, err := io.ReadAll(resp.Body)
	check(t, errors.Join(err, resp.Body.Close()))
	return answer{resp.StatusCode, resp.Header, string(body)}
}

func (b box) url(port int) schemas.PortURL {
	b.t.Helper()
	address, err := b.URL(rig.Context(b.t), port)
	check(b.t, err)
	return address
}

const auth, asAlice = "Authorization", "Bearer " + aliceToken

func testPorts(t *testing.T, w *world, b box) {
	ctx, port := rig.Context(t), b.url(8000)
	server := b.start(schemas.Exec{Command: []string{"nc", "-ll", "-p", "8000", "-e", "sh", "-c", hostileServer}})
	defer func() { check(t, b.RemoveProcess(ctx, server)) }()
	rig.Contains(t, port.URL, "http://8000-chat.localhost:")
	rig.Eventually(t, "it listens", func() bool { return w.visit(t, port.URL, auth, asAlice).status == 200 })

	w.visit(t, port.URL).want(t, 401, "is private")
	w.visit(t, port.URL, auth, "Bearer "+bobToken).want(t, 404)
	w.visit(t, b.url(8001).URL, auth, asAlice).want(t, 502, "nothing in the sandbox listens")
	w.visit(t, port.URL+"noise", auth, asAlice).want(t, 502, "no answer in HTTP")
	w.visit(t, port.URL+"silence", auth, asAlice).want(t, 502, "no answer in HTTP")
	w.visit(t, port.URL+"busy", auth, asAlice).want(t, 503)
	equal(t, b.sh("wc -l </tmp/busy"), "1\n")
	// The API's own paths are the guest's here, and no header takes a request past the server's checks.
	page := w.visit(t, port.URL+"v1/sandboxes/..//a%2Fb?x=1;y", auth, asAlice, "Rekindle-Port", "22").want(t, 200, "/v1/sandboxes/..//a%2Fb?x=1;y ", "Host: 8000-chat.localhost")
	equal(t, strings.Contains(page.body, aliceToken) || strings.Contains(page.body, "Rekindle-"), false)
	equal(t, strings.Join(page.header["Set-Cookie"], ",")+page.header.Get("Clear-Site-Data"), "wide=1; Path=/")
	w.visit(t, port.URL, "Rekindle-Token", aliceToken, auth, "Bearer its-own").want(t, 200, "Bearer its-own")
	w.visit(t, w.URL+"/v1/sandboxes/chat/processes", auth, asAlice, "Rekindle-Sandbox", "chat", "Rekindle-Port", "8000").want(t, 503)

	t.Run("Streams", func(t *testing.T) { testPortStreams(t, w, port.URL) })
	t.Run("Links", func(t *testing.T) { testLinks(t, w, b, port) })

	w.CLI(t, "sandbox", "set", "chat", "--public-port", "8000").OK(t)
	w.CLI(t, "sandbox", "sleep", "chat").OK(t)
	equal(t, w.CLI(t, "sandbox", "url", "chat", "8000").OK(t), port.URL+"\n")
	equal(t, strings.Contains(w.visit(t, port.URL, auth, "Bearer "+bobToken).want(t, 200).body, bobToken), false)
	w.visit(t, b.url(8001).URL).want(t, 401)
	w.CLI(t, "sandbox", "set", "chat", "--private").OK(t)
	w.visit(t, port.URL).want(t, 401)
}

func testPortStreams(t *testing.T, w *world, address string) {
	events := w.send(t, address+"events", auth, asAlice)
	first, err := bufio.NewReader(events.Body).ReadString('\n')
	check(t, errors.Join(err, events.Body.Close()))
	equal(t, first, "data: first\n")

	socket := w.send(t, address+"socket", auth, asAlice, "Connection", "Upgrade", "Upgrade", "websocket")
	equal(t, socket.StatusCode, 101)
	_, err = io.WriteString(socket.Body.(io.Writer), "ping\n")
	check(t, err)
	echo, err := bufio.NewReader(socket.Body).ReadString('\n')
	check(t, errors.Join(err, socket.Body.Close()))
	equal(t, echo, "ping\n")
}

func testLinks(t *testing.T, w *world, b box, port schemas.PortURL) {
	opened := w.visit(t, port.Link).want(t, 303)
	equal(t, opened.header.Get("Location"), port.URL)
	cookie, attributes, _ := strings.Cut(opened.header.Get("Set-Cookie"), ";")
	rig.Contains(t, attributes, "HttpOnly")
	page := w.visit(t, port.URL, "Cookie", "rekindle_port=tossed; its=own; "+cookie).want(t, 200, "Cookie: its=own")
	equal(t, strings.Contains(page.body, "rekindle_port"), false)

	other, ticket := b.url(8001).URL, strings.TrimPrefix(port.Link, port.URL)
	w.visit(t, other, "Cookie", cookie).want(t, 401)
	w.visit(t, other+ticket).want(t, 401, "not for this port")
	w.visit(t, port.URL+strings.Replace(ticket, "=", "=9", 1)).want(t, 401)
	w.visit(t, port.URL, "Cookie", strings.Replace(ticket, "?rekindle_link", "rekindle_port", 1)).want(t, 401)
	w.visit(t, port.URL, "Cookie", cookie, "Origin", strings.TrimSuffix(other, "/")).want(t, 403)
	w.visit(t, port.URL, "Cookie", cookie, "Sec-Fetch-Site", "same-site", "Sec-Fetch-Mode", "no-cors").want(t, 403)
	for into, status := range map[string]int{"iframe": 403, "document": 200} {
		w.visit(t, port.URL, "Cookie", cookie, "Sec-Fetch-Site", "same-site", "Sec-Fetch-Mode", "navigate", "Sec-Fetch-Dest", into).want(t, status)
	}
	w.visit(t, w.URL+"/v1/sandboxes", "Cookie", cookie).want(t, 401)
}
