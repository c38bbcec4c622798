package queue

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
)

// Runners copy converted images from each other, by request and reply. They seal what they send.

const anyDiskSubject = "rekindle.disk"

func diskSubject(runner string) string {
	if runner == "" {
		return anyDiskSubject
	}
	return runnerSubject(runner) + ".disk"
}

// AskForDisk returns a runner's answer. With no name it asks them all, and returns the first.
func (q *Queue) AskForDisk(ctx context.Context, runner string, question []byte) (answer []byte, _ error) {
	err := q.call(ctx, func(ctx context.Context) error {
		reply, err := q.conn.RequestWithContext(ctx, diskSubject(runner), question)
		if err == nil {
			answer = reply.Data
		}
		return err
	})
	return answer, err
}

// OnDiskQuestion answers those for a runner one at a time, until stop is called. A nil answer is not sent.
func (q *Queue) OnDiskQuestion(runner string, answer func(question []byte) []byte) (stop func() error, err error) {
	respond := func(msg *nats.Msg) {
		if data := answer(msg.Data); data != nil {
			_ = msg.Respond(data) // a runner that gets no answer converts the image itself
		}
	}
	all, allErr := q.conn.Subscribe(anyDiskSubject, respond)
	own, ownErr := q.conn.Subscribe(diskSubject(runner), respond)
	if err := errors.Join(allErr, ownErr); err != nil {
		return nil, fmt.Errorf("subscribe to %s: %w", anyDiskSubject, err)
	}
	return func() error { return errors.Join(all.Unsubscribe(), own.Unsubscribe()) }, nil
}
