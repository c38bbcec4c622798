package cli

import (
	"context"
	"regexp"
	"strings"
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
	go s.remarkOnWaits(following, id, &retried)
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
	var said string
	var saidAt time.Time
	for tick := time.Tick(waitPollInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		status, err := s.Status(ctx, id) // the followers report failures
		reason := strings.TrimLeft(strings.TrimPrefix(status.Message, retried.Load().(string)), "; ")
		if err != nil || status.State.Final() || reason == "" || reason == said {
			continue
		}
		if time.Since(saidAt) > figuresInterval || figures.ReplaceAllString(reason, "") != figures.ReplaceAllString(said, "") {
			said, saidAt = reason, time.Now()
			s.remark("task %s is %s: %s", id, status.State, said)
		}
	}
}
