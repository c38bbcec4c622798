package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/internal/layout"
	"github.com/rekindle-vm/rekindle/guest/internal/minihttp"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/guest/request"
)

// These bound the memory that a task can make the init hold, which is outside
// the task's own limit. Further callers wait.
const (
	maxConnections  = 128
	maxDocuments    = 4
	maxProgressBody = 32 << 10
)

// The statuses of the socket's responses.
const (
	statusOK         = "204 No Content"
	statusBadRequest = "400 Bad Request"
	statusNotFound   = "404 Not Found"
	statusBadMethod  = "405 Method Not Allowed\r\nAllow: PUT"
	statusUsePost    = "405 Method Not Allowed\r\nAllow: POST"
	statusTimedOut   = "408 Request Timeout"
	statusRefused    = "422 Unprocessable Content"
	statusTooLarge   = "413 Content Too Large"
	statusFailed     = "503 Service Unavailable"
)

// socket serves the task's HTTP API.
type socket struct {
	foreground func() *reporter
	documents  chan struct{}
	requests   *request.Table
	callers    *list[*caller]
}

// caller is a connection to the socket that has yet to be answered.
type caller struct{ pid int }

// newCaller leaves the id at 0 if the kernel does not tell it.
func newCaller(conn *net.UnixConn) *caller {
	c := new(caller)
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				c.pid = int(peer.Pid)
			}
		})
	}
	return c
}

func (a *agent) listen() error {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: layout.Socket})
	if err != nil {
		return err
	}
	s := socket{foreground: a.reporters.first, documents: make(chan struct{}, maxDocuments), requests: a.requests, callers: &a.callers}
	go s.accept(listener)
	return os.Chmod(layout.Socket, 0o666)
}

func (s socket) accept(listener *net.UnixListener) {
	slots := make(chan struct{}, maxConnections)
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			warn("accept on the task's socket", err)
			time.Sleep(100 * time.Millisecond)
			continue
		}
		from := newCaller(conn)
		s.callers.add(from)
		slots <- struct{}{}
		go func() {
			defer func() { <-slots }()
			s.serve(conn, from)
		}()
	}
}

// serve ignores the errors of the connection, which mean that the caller has left.
func (s socket) serve(conn *net.UnixConn, from *caller) {
	if status, text := s.answer(conn); status != "" {
		_ = minihttp.Respond(conn, status, text)
	}
	s.callers.remove(from)
	_ = conn.CloseWrite()
	// Closing with input unread would reset a caller that has yet to read the refusal.
	_ = conn.SetReadDeadline(time.Now().Add(10 * time.Second))
	_, _ = io.Copy(io.Discard, conn)
	_ = conn.Close()
}

func (s socket) answer(conn *net.UnixConn) (status, text string) {
	request, err := minihttp.ReadRequest(conn)
	if err != nil {
		return statusBadRequest, err.Error()
	}
	var handle func(*reporter, []byte) (status, text string)
	name, limit := "", proto.MaxDocument
	switch request.Path {
	case "/checkpoint":
		name, handle = "state", putCheckpoint
	case "/result":
		name, handle = "result", putResult
	case "/progress":
		name, handle, limit = "progress", putProgress, maxProgressBody
	case "/spawn", "/wait", "/fetch", "/receive", "/sleep":
		return s.forward(conn, request, proto.Verb(request.Path[1:]))
	default:
		return statusNotFound, "no such path: there are /checkpoint, /progress, /result, /spawn, /wait, /fetch, /receive and /sleep"
	}
	if request.Method != "PUT" {
		return statusBadMethod, "use PUT"
	}
	if limit == proto.MaxDocument {
		s.documents <- struct{}{}
		defer func() { <-s.documents }()
	}
	body, err := request.Body(limit)
	report := s.foreground()
	switch {
	case errors.Is(err, minihttp.ErrTooLarge):
		return statusTooLarge, fmt.Sprintf("the %s is over the limit of %d KiB: keep larger data in files", name, limit>>10)
	case err != nil:
		return statusBadRequest, err.Error()
	case report == nil:
		return statusFailed, errNoCommand.Error()
	}
	return handle(report, body)
}

func putCheckpoint(report *reporter, state []byte) (status, text string) {
	return outcome(report.ask(proto.KindCheckpoint, state))
}

func putResult(report *reporter, result []byte) (status, text string) {
	if err := json.Unmarshal(result, new(json.RawMessage)); err != nil {
		return statusBadRequest, fmt.Sprintf("the result is not JSON (text needs double quotes): %v", err)
	}
	if !utf8.Valid(result) {
		return statusBadRequest, "the result is not JSON: it is not valid UTF-8"
	}
	return outcome(report.ask(proto.KindResult, bytes.TrimSpace(result)))
}

func putProgress(report *reporter, body []byte) (status, text string) {
	var p proto.Progress
	if err := json.Unmarshal(body, &p); err != nil || p.Done < 0 || p.Total < 0 {
		return statusBadRequest, `progress is JSON such as {"done": 3, "total": 30, "message": "site 3"}, with whole numbers from 0`
	}
	p.Message = proto.Truncate(p.Message, proto.MaxMessage)
	report.progress(p)
	return statusOK, ""
}

func outcome(err error) (status, text string) {
	if err != nil {
		return statusFailed, err.Error()
	}
	return statusOK, ""
}
