package secrets

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

func TestRealPrograms(t *testing.T) {
	packages := os.Getenv("REKINDLE_TEST_PYTHON_PACKAGES")
	if !large || packages == "" {
		t.Skip("the programs take minutes to install: run `make test-secrets`")
	}
	t.Parallel()
	w := newWorld(t, anyPort)
	w.mock.Handle("/git/", authorized(gitServer(t)))
	w.mock.Handle("/v1/chat/completions", authorized(model(openAIReply, openAIEvents)))
	w.mock.Handle("/v1/messages", authorized(model(anthropicReply, anthropicEvents)))
	w.mock.HandleFunc("/socket", greetOverWebSocket)
	w.startDev(t)
	for _, name := range []string{"API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"} {
		w.setSecret(t, name, firstValue, "--host", w.host)
	}

	python, err := exec.Command("tar", "--create", "--directory", filepath.Dir(packages), filepath.Base(packages)).Output()
	check(t, err)
	config := v1.Config{Env: []string{"PYTHONPATH=/" + filepath.Base(packages)}}
	layers := [][]byte{imagetest.Debian(t, "ca-certificates", "curl", "git", "nodejs", "python3"), python}
	noBundle := imagetest.Tar(t, imagetest.File("etc/.wh.ssl", ""))

	http1, http2, said := greeting("first", "HTTP/1.1"), greeting("first", "HTTP/2.0"), "you sent "+masked+"\n"
	programs := []struct{ name, script, want string }{
		{"curl HTTP1", `curl -sS --http1.1 -H "Authorization: Bearer $API_KEY" $API/hello`, http1},
		{"curl HTTP2", `curl -sS --http2 -H "X-Api-Key: $API_KEY" $API/hello`, http2},
		{"curl Basic", `curl -sS --user "me:$API_KEY" $API/hello`, http2},
		{"git", `git clone -q "https://me:$API_KEY@${API#https://}/git/.git" /tmp/clone; git -C /tmp/clone log --format=%s`, "Begin\n"},
		{"requests", "python3 clients.py requests", http1},
		{"httpx", "python3 clients.py httpx", http1 + http2},
		{"OpenAI", "python3 clients.py openai", said + said},
		{"Anthropic", "python3 clients.py anthropic", said + said},
		{"WebSocket", "python3 clients.py websockets", "ping, " + http1},
		{"Node", `node --no-warnings -e 'fetch(process.env.API + "/hello", {headers: {authorization: "Bearer " + process.env.API_KEY}})
			.then(answer => answer.text()).then(text => process.stdout.write(text))'`, http1},
	}
	for _, guest := range []struct {
		id, user string
		layers   [][]byte
	}{{"usual", "root", layers}, {"no-bundle", "nobody", append(layers, noBundle)}} {
		t.Run(guest.id, func(t *testing.T) {
			image := "oci:" + imagetest.Layout(t, imagetest.Build(t, config, guest.layers...))
			w.CLI(t, slices.Concat([]string{"sandbox", "create"}, w.vmFlags(
				"--id", guest.id, "--user", guest.user, "--memory", "512MiB", "--file", "testdata/clients.py",
				"--secret", "OPENAI_API_KEY,ANTHROPIC_API_KEY", "--env", "OPENAI_BASE_URL="+w.url+"/v1", "--env", "ANTHROPIC_BASE_URL="+w.url,
			), []string{image})...).OK(t)
			equal(t, w.sh(t, guest.id, "[ -e /etc/ssl ] && echo usual || echo no-bundle"), guest.id+"\n")
			for _, program := range programs {
				t.Run(program.name, func(t *testing.T) { equal(t, w.sh(t, guest.id, program.script), program.want) })
			}
			search(t, "the guest", w.sh(t, guest.id, "env; cat /tmp/clone/.git/config || true"), "=rekindle-secret-OPENAI_API_KEY")
			w.CLI(t, "sandbox", "rm", guest.id).OK(t)
		})
	}
}

func authorized(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if credential(r) != firstValue {
			w.Header().Set("WWW-Authenticate", `Basic realm="mock"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	}
}

// gitServer serves a repository with one commit.
func gitServer(t *testing.T) http.Handler {
	dir := t.TempDir()
	git, err := exec.LookPath("git")
	check(t, err)
	for _, args := range []string{"init", "-c user.name=Test -c user.email=test@example.com commit --allow-empty -m Begin"} {
		cmd := exec.Command(git, strings.Fields(args)...)
		cmd.Dir, cmd.Env = dir, []string{} // without the user's settings
		rig.Capture(t, cmd).OK(t)
	}
	return &cgi.Handler{Path: git, Args: []string{"http-backend"}, Root: "/git", Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"}}
}

// In these, VALUE stands for the request's credential.
const (
	openAIReply    = `{"choices": [{"index": 0, "message": {"role": "assistant", "content": "you sent VALUE"}}]}`
	anthropicReply = `{"type": "message", "role": "assistant", "content": [{"type": "text", "text": "you sent VALUE"}]}`
)

var (
	openAIEvents = []string{
		`data: {"choices": [{"index": 0, "delta": {"content": "you sent "}}]}`,
		`data: {"choices": [{"index": 0, "delta": {"content": "VALUE"}}]}`,
		`data: [DONE]`,
	}
	anthropicEvents = []string{
		anthropicEvent("message_start", `"message": {"type": "message", "role": "assistant", "content": [], "usage": {}}`),
		anthropicEvent("content_block_start", `"content_block": {"type": "text", "text": ""}`),
		anthropicEvent("content_block_delta", `"delta": {"type": "text_delta", "text": "you sent "}`),
		anthropicEvent("content_block_delta", `"delta": {"type": "text_delta", "text": "VALUE"}`),
		anthropicEvent("message_stop", `"usage": {}`),
	}
)

func anthropicEvent(kind, field string) string {
	return fmt.Sprintf("event: %s\n"+`data: {"type": %[1]q, "index": 0, %s}`, kind, field)
}

// model answers with the reply, or with the events if it is asked to stream.
func model(reply string, events []string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var asked struct{ Stream bool }
		if err := json.NewDecoder(r.Body).Decode(&asked); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		kind, pieces := "application/json", []string{reply}
		if asked.Stream {
			kind, pieces = "text/event-stream", events
		}
		w.Header().Set("Content-Type", kind)
		for _, piece := range pieces {
			_, _ = fmt.Fprint(w, strings.ReplaceAll(piece, "VALUE", credential(r)), "\n\n") // the guest's output shows a failure
			w.(http.Flusher).Flush()
		}
	}
}

func greetOverWebSocket(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover})
	if err != nil {
		return
	}
	// The guest's output shows a failure.
	_, message, _ := conn.Read(r.Context())
	_ = conn.Write(r.Context(), websocket.MessageText, fmt.Appendf(nil, "%s, hello %s over %s with %s", message, caller(r), r.Proto, credential(r)))
	_ = conn.Close(websocket.StatusNormalClosure, "")
}
