package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
)

type object = map[string]any

// session drives a browser by WebDriver BiDi, which Firefox speaks itself and Chromium through chromedriver.
// The browser can reach loopback alone, and its user prefers a dark theme.
type session struct {
	socket *websocket.Conn
	calls  int
	errors map[string][]string // from each tab's console
}

func startSession(t *testing.T) *session {
	program := findProgram(t, os.Getenv("REKINDLE_TEST_BROWSER"), "chromium", "google-chrome")
	start := startChromium
	if strings.Contains(filepath.Base(program), "firefox") {
		start = startFirefox
	}
	port, capabilities := start(t, program)
	socket, _, err := websocket.Dial(t.Context(), "ws://127.0.0.1:"+port+"/session", nil) //nolint:bodyclose // Dial closes it.
	check(err)
	socket.SetReadLimit(-1)
	t.Cleanup(func() { _ = socket.CloseNow() }) // the browser is about to be killed
	s := &session{socket: socket, errors: map[string][]string{}}
	capabilities["acceptInsecureCerts"] = true
	check(s.call("session.new", object{"capabilities": object{"alwaysMatch": capabilities}}, nil))
	check(s.call("session.subscribe", object{"events": []string{"log.entryAdded"}}, nil))
	return s
}

// findProgram passes over snaps, which have a /tmp of their own.
func findProgram(t *testing.T, chosen string, names ...string) string {
	if chosen != "" {
		return must(exec.LookPath(chosen))
	}
	for _, name := range names {
		if program, err := exec.LookPath(name); err == nil && !strings.HasPrefix(program, "/snap/") {
			return program
		}
	}
	t.Skipf("no %s: install Chromium or Google Chrome with its chromedriver, not as a snap, or name a browser in REKINDLE_TEST_BROWSER", names[0])
	return ""
}

func startChromium(t *testing.T, program string) (port string, capabilities object) {
	args := []string{
		"--headless", "--hide-scrollbars", "--user-data-dir=" + t.TempDir(), "--remote-debugging-pipe", // so that it ends with its driver
		"--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup", // each window would load these pages too
		"--disable-gpu", "--disable-dev-shm-usage", "--disable-quic", "--disable-component-update", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE *.localhost", "--blink-settings=preferredColorScheme=0",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // as root it does not start otherwise
	}
	port = launch(t, `successfully on port (\d+)`, findProgram(t, "", "chromedriver"), "--port=0")
	return port, object{"goog:chromeOptions": object{"binary": program, "args": args, "browserStartupTimeout": rig.Timeout.Milliseconds()}}
}

func startFirefox(t *testing.T, program string) (port string, capabilities object) {
	nowhere := must(url.Parse(apitest.Serve(t, http.NotFoundHandler()))).Port() // the proxy for all but loopback
	profile := t.TempDir()
	var prefs []byte
	for name, value := range (object{
		"network.proxy.type": 1, "network.proxy.failover_direct": false, "network.proxy.allow_bypass": false,
		"network.proxy.http": `"127.0.0.1"`, "network.proxy.http_port": nowhere,
		"network.proxy.ssl": `"127.0.0.1"`, "network.proxy.ssl_port": nowhere,
		"network.trr.mode": 5, "layout.css.prefers-color-scheme.content-override": 0,
		"browser.download.alwaysOpenPanel": false,
	}) {
		prefs = fmt.Appendf(prefs, "user_pref(%q, %v);\n", name, value)
	}
	check(os.WriteFile(filepath.Join(profile, "user.js"), prefs, 0o600))
	return launch(t, `BiDi listening on ws://\S+:(\d+)\n`, program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"), object{}
}

// startProcess kills the process and its children when the test ends.
func startProcess(t *testing.T, cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	check(cmd.Start())
	t.Cleanup(func() {
		check(syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL))
		_ = cmd.Wait() // it was killed
	})
}

// launch runs a program until the test ends, and returns the submatch of a pattern once its output has one.
func launch(t *testing.T, pattern, program string, args ...string) string {
	home := t.TempDir()
	log := must(os.Create(filepath.Join(home, "log")))
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), "HOME="+home)
	cmd.Stdout, cmd.Stderr = log, log
	startProcess(t, cmd)
	check(log.Close())
	var match [][]byte
	rig.Eventually(t, program+" has started", func() bool {
		match = regexp.MustCompile(pattern).FindSubmatch(must(os.ReadFile(log.Name())))
		return match != nil
	})
	return string(match[1])
}

// call sends a command, and notes the errors that consoles have shown until its result comes.
func (s *session) call(method string, params object, result any) error {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Timeout)
	defer cancel()
	s.calls++
	if err := wsjson.Write(ctx, s.socket, object{"id": s.calls, "method": method, "params": params}); err != nil {
		return fmt.Errorf("%s: %w", method, err)
	}
	for {
		var message struct {
			Type, Error, Message string
			Result               json.RawMessage
			Params               struct {
				Level, Text string
				Source      struct{ Context string }
			}
		}
		switch err := wsjson.Read(ctx, s.socket, &message); {
		case err != nil:
			return fmt.Errorf("%s: %w", method, err)
		case message.Type == "error":
			return fmt.Errorf("%s: %s: %s", method, message.Error, message.Message)
		case message.Type == "success" && result == nil:
			return nil
		case message.Type == "success":
			return json.Unmarshal(message.Result, result)
		case message.Params.Level == "error":
			tab := message.Params.Source.Context
			s.errors[tab] = append(s.errors[tab], message.Params.Text)
		}
	}
}
