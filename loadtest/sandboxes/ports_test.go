package sandboxes

import (
	"bufio"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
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
	t.Run("Revoked", func(t *testing.T) { testRevoked(t, w, port.URL) })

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

// waysIn returns all that a token can get for the sandbox, each as a URL and its headers.
func (w *world) waysIn(t *testing.T, token string) map[string][]string {
	var port schemas.PortURL
	var e2b struct{ EnvdAccessToken, TrafficAccessToken string }
	check(t, json.Unmarshal([]byte(call(t, w.Daemon, token, "POST /v1/sandboxes/chat/ports/8000/link", "").body), &port))
	check(t, json.Unmarshal([]byte(w.visit(t, w.URL+"/sandboxes/chat", "X-Api-Key", token).body), &e2b))
	cookie, _, _ := strings.Cut(w.visit(t, port.Link).header.Get("Set-Cookie"), ";")
	signature := sha256.Sum256([]byte("/etc/hostname:read:root:" + e2b.EnvdAccessToken))
	file := w.URL + "/files?path=/etc/hostname&username=root"
	return map[string][]string{
		"link":          {port.Link},
		"cookie":        {port.URL, "Cookie", cookie},
		"traffic token": {port.URL, "E2b-Traffic-Access-Token", e2b.TrafficAccessToken},
		"access token":  {file, "E2b-Sandbox-Id", "chat", "X-Access-Token", e2b.EnvdAccessToken},
		"signed URL":    {file + "&signature=v1_" + url.QueryEscape(base64.RawStdEncoding.EncodeToString(signature[:]))},
	}
}

func testRevoked(t *testing.T, w *world, address string) {
	wantAll := func(ways map[string][]string, open bool) {
		t.Helper()
		for name, way := range ways {
			if got := w.visit(t, way[0], way[1:]...); open && got.status >= 400 || !open && got.status != 401 {
				t.Errorf("the %s got status %d: %s", name, got.status, got.body)
			}
		}
	}
	kept, leaked := w.waysIn(t, aliceToken), w.waysIn(t, leakedToken)
	wantAll(leaked, true)
	events := w.send(t, address+"events", leaked["cookie"][1:]...)
	socket := w.send(t, address+"socket", append(leaked["traffic token"][1:], "Connection", "Upgrade", "Upgrade", "websocket")...)
	equal(t, [2]int{events.StatusCode, socket.StatusCode}, [2]int{200, 101})

	check(t, errors.Join(os.WriteFile(w.tokenFile+".new", []byte(keptTokens), 0o600), os.Rename(w.tokenFile+".new", w.tokenFile)))
	_, err := io.ReadAll(events.Body)
	equal(t, err, io.ErrUnexpectedEOF)
	_, err = io.ReadAll(socket.Body)
	check(t, errors.Join(err, events.Body.Close(), socket.Body.Close()))
	wantAll(leaked, false)
	wantAll(kept, true)
}
