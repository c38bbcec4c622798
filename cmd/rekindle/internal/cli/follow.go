package cli

import (
	"context"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// waitPollInterval is how often run asks what its task is waiting for.
	waitPollInterval = 2 * time.Second
	// figuresInterval spaces out remarks that differ only in their figures, as a countdown's do.
	figuresInterval = 15 * time.Second
)

var figures = regexp.MustCompile(`[0-9.]+`)

// followToEnd prints a task's output, and remarks on whatever delays it.
func (s session) followToEnd(ctx context.Context, id string) (schemas.Status, error) {
	g, following := errgroup.WithContext(ctx)
	var retried atomic.Value // the reason for the last retry, with which the status's message begins
	retried.Store("")
	var waits sync.WaitGroup
	waits.Go(func() { s.remarkOnWaits(following, id, &retried) })
	defer waits.Wait()
	g.Go(func() error { return s.printLogs(following, id, client.LogOptions{Follow: true}, false) })
	g.Go(func() error { return s.remarkOnEvents(following, id, &retried) })
	if err := g.Wait(); err != nil {
		return schemas.Status{}, err
	}
	return s.Wait(ctx, id)
}

func (s session) remarkOnEvents(ctx context.Context, id string, retried *atomic.Value) error {
	for e, err := range s.Events(ctx, id) {
		if err != nil {
			return err
		}
		if e.Type == schemas.EventRetrying {
			retried.Store(e.Message)
		}
		if e.Type == schemas.EventRetrying || e.Type == schemas.EventWarning || (e.Type == schemas.EventStarted && e.Attempt > 1) {
			s.remark("%s", describe(e))
		}
	}
	return nil
}

// remarkOnWaits polls, because the reason for a wait changes with the fleet and has no event.
func (s session) remarkOnWaits(ctx context.Context, id string, retried *atomic.Value) {
	var news news
	for interval := waitPollInterval / 4; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
		status, err := s.Status(ctx, id) // the followers report failures
		reason := strings.TrimLeft(strings.TrimPrefix(status.Message, retried.Load().(string)), "; ")
		if interval = min(2*interval, waitPollInterval); err != nil || status.State.Final() {
			reason = ""
		}
		if s.tick(reason) && reason != "" {
			interval = waitPollInterval / 4
		} else if interval == waitPollInterval && news.is(reason) {
			s.remark("task %s is %s: %s", id, status.State, reason)
		}
	}
}

// news remembers the last reason that was given for a wait.
type news struct {
	said   string
	saidAt time.Time
}

// is reports whether a reason is worth a line, and if so takes it as said.
func (n *news) is(reason string) bool {
	alike := figures.ReplaceAllString(reason, "") == figures.ReplaceAllString(n.said, "")
	if reason == "" || reason == n.said || alike && time.Since(n.saidAt) < figuresInterval {
		return false
	}
	n.said, n.saidAt = reason, time.Now()
	return true
}
