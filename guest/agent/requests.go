package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/internal/minihttp"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/guest/request"
)

// maxIDs bounds the body of a wait. It has room for all the children that a task may have.
const maxIDs = 80 << 10

// forward serves a route that the runner answers. The status is empty if the response has been written.
func (s socket) forward(conn *net.UnixConn, r *minihttp.Request, verb proto.Verb) (status, text string) {
	if r.Method != "POST" {
		return statusUsePost, "use POST"
	}
	limit := maxIDs
	if verb == proto.Spawn {
		limit = proto.MaxDocument
		s.documents <- struct{}{}
		defer func() { <-s.documents }()
	}
	body, err := r.Body(limit)
	if errors.Is(err, minihttp.ErrTooLarge) {
		return statusTooLarge, fmt.Sprintf("what was sent is over the limit of %d KiB", limit>>10)
	} else if err != nil {
		return statusBadRequest, err.Error()
	}
	call, err := parseCall(verb, r.Query, body)
	if err != nil {
		return statusBadRequest, err.Error()
	}

	ctx, stop := untilHangUp(conn)
	defer stop()
	response := minihttp.NewStream(conn)
	switch err := s.requests.Do(ctx, call, response, func(wait func()) { wait() }); {
	case err == nil:
		_ = response.Close() // it fails only if the caller has left
	case response.Begun(): // the missing end tells the caller
	case errors.Is(err, request.ErrTimedOut):
		return statusTimedOut, err.Error()
	default:
		return statusRefused, err.Error()
	}
	return "", ""
}

func parseCall(verb proto.Verb, rawQuery string, body []byte) (call request.Call, _ error) {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return call, err
	}
	switch call.Verb = verb; verb {
	case proto.Spawn:
		call.Name, call.Data = query.Get("key"), body
	case proto.Wait:
		call.Data = body
	case proto.Fetch:
		call.Name, call.Data = query.Get("id"), []byte(query.Get("path"))
	case proto.Receive:
		if call.Name = query.Get("name"); query.Has("timeout") {
			call.Until, err = timeAfter(query.Get("timeout"))
		}
	case proto.Sleep:
		call.Until, err = timeAfter(query.Get("duration"))
	}
	return call, err
}

// timeAfter takes seconds, or a duration as Go writes it, which may begin with days.
func timeAfter(duration string) (time.Time, error) {
	days, rest, hasDays := strings.Cut(duration, "d")
	if !hasDays {
		days, rest = "0", duration
	} else if rest == "" {
		rest = "0s"
	}
	if _, err := strconv.ParseFloat(duration, 64); err == nil {
		rest += "s"
	}
	d, err := time.ParseDuration(rest)
	n, daysErr := strconv.ParseFloat(days, 64)
	total := n*24*float64(time.Hour) + float64(d)
	if valid := err == nil && daysErr == nil && n >= 0 && d >= 0 && total <= float64(proto.MaxWaitTime); !valid {
		return time.Time{}, fmt.Errorf("%.40q is not a duration such as 30, 90s, 1h30m or 7d, of at most 3650d", duration)
	}
	return time.Now().Add(time.Duration(total)), nil
}

// untilHangUp returns a context that ends when the caller closes its socket. One that has only finished sending is still there.
func untilHangUp(conn *net.UnixConn) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		if raw, err := conn.SyscallConn(); err == nil {
			_ = raw.Read(func(fd uintptr) bool { // whatever ends it ends the call
				_, err := unix.Write(int(fd), nil) // gVisor's poll reports no hang-up
				return errors.Is(err, unix.EPIPE)
			})
		}
	}()
	return ctx, func() {
		_ = conn.SetReadDeadline(time.Unix(1, 0)) // it fails only if the connection is closed
		<-ctx.Done()
	}
}
