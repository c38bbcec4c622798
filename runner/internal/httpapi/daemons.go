package httpapi

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/schemas"
)

// A daemon is listed beside the background processes, under an id that none of them can have.
// Only the guest knows of it, so it has no output, and no exit once it has ended.
const daemonPrefix = "pid-"

// daemonTimeout bounds the wait for a guest, which may be too busy to answer, or hostile.
const daemonTimeout = 20 * time.Second

var errGuestSilent = api.Problemf(http.StatusGatewayTimeout, "the sandbox did not answer about its processes within %s", daemonTimeout)

func isDaemon(id string) bool { return strings.HasPrefix(id, daemonPrefix) }

func (h *Handler) daemons(ctx context.Context) ([]schemas.Process, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, daemonTimeout, errGuestSilent)
	defer cancel()
	daemons, err := h.VM.Daemons(ctx)
	list := make([]schemas.Process, len(daemons))
	for i, d := range daemons {
		if now := time.Now(); d.StartedAt.After(now) || d.StartedAt.Unix() < 0 { // the guest sets its own clock
			d.StartedAt = now
		}
		list[i] = schemas.Process{
			ID: daemonPrefix + strconv.Itoa(d.PID), PID: int64(d.PID), Detached: true,
			Command: make([]string, len(d.Args)), StartedAt: d.StartedAt.UTC().Truncate(time.Second),
		}
		for j, arg := range d.Args {
			list[i].Command[j] = string(h.Mask.Bytes(arg))
		}
	}
	return list, err
}

func (h *Handler) daemon(ctx context.Context, id string) (schemas.Process, error) {
	daemons, err := h.daemons(ctx)
	if err != nil {
		return schemas.Process{}, err
	}
	for _, d := range daemons {
		if d.ID == id {
			return d, nil
		}
	}
	return schemas.Process{}, daemonGone(id)
}

func (h *Handler) signalDaemon(ctx context.Context, id string, signal syscall.Signal) error {
	pid, err := strconv.Atoi(strings.TrimPrefix(id, daemonPrefix))
	if err != nil {
		return daemonGone(id)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, daemonTimeout, errGuestSilent)
	defer cancel()
	if err = h.VM.SignalDaemon(ctx, pid, signal); errors.Is(err, syscall.ESRCH) || errors.Is(err, errors.ErrUnsupported) {
		return daemonGone(id)
	}
	return err
}

func daemonGone(id string) error {
	return api.Problemf(http.StatusNotFound, "no process %q: it has ended, or is not one that a command left behind", id)
}
