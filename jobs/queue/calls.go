package queue

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
)

// Sandboxes are not queued: someone is waiting. So servers call runners
// directly, by request and reply, and store nothing.

// Answer is a runner's reply to a call.
type Answer string

// The answers.
const (
	Yes Answer = "yes"
	// Full refuses a placement for want of room, and Capped for its owner's limit.
	Full   Answer = "full"
	Capped Answer = "capped"
	// Later means that the sandbox has moved on, or is about to: read the ledger again.
	Later Answer = "later"
)

// Placement asks a runner to host a sandbox.
type Placement struct {
	Ticket ledger.Ticket `json:"ticket"`
	Memory int64         `json:"memory"`
}

// Verb is a call to a hosted sandbox.
type Verb string

// The verbs.
const (
	// Touch announces a call, so that the sandbox stays awake for it.
	Touch Verb = "touch"
	// Drop says that the sandbox was removed. Its answer comes once the VM is gone.
	Drop Verb = "drop"
)

// A runner's name is any text, so its subject is a hash.
func runnerSubject(name string) string {
	return fmt.Sprintf("rekindle.runner.%.16x", sha256.Sum256([]byte(name)))
}

func sandboxSubject(token string) string { return "rekindle.sandbox." + token }

// Place asks a runner to host a sandbox. Yes means that it has claimed it.
func (q *Queue) Place(ctx context.Context, runner string, p Placement) (Answer, error) {
	return q.ask(ctx, runnerSubject(runner), p)
}

// OnPlace answers the placements for a runner, until stop is called.
func (q *Queue) OnPlace(runner string, answer func(Placement) Answer) (stop func() error, err error) {
	return answerCalls(q, runnerSubject(runner), answer)
}

// CallSandbox calls whoever holds a claim on a sandbox.
func (q *Queue) CallSandbox(ctx context.Context, token string, verb Verb) (Answer, error) {
	return q.ask(ctx, sandboxSubject(token), verb)
}

// OnSandboxCall answers the calls for a claim, until stop is called.
func (q *Queue) OnSandboxCall(token string, answer func(Verb) Answer) (stop func() error, err error) {
	return answerCalls(q, sandboxSubject(token), answer)
}

// RoundTrip checks that the NATS server answers, with no need for JetStream.
func (q *Queue) RoundTrip(ctx context.Context) error { return q.call(ctx, q.conn.FlushWithContext) }

func (q *Queue) ask(ctx context.Context, subject string, question any) (answer Answer, _ error) {
	data, err := json.Marshal(question)
	if err != nil {
		return "", err
	}
	err = q.call(ctx, func(ctx context.Context) error {
		reply, err := q.conn.RequestWithContext(ctx, subject, data)
		if err == nil {
			answer = Answer(reply.Data)
		}
		return err
	})
	return answer, err
}

func answerCalls[T any](q *Queue, subject string, answer func(T) Answer) (stop func() error, err error) {
	sub, err := q.conn.QueueSubscribe(subject, "runner", func(msg *nats.Msg) {
		var question T
		if json.Unmarshal(msg.Data, &question) == nil {
			go func() { _ = msg.Respond([]byte(answer(question))) }() // a caller that hears nothing reads the ledger
		}
	})
	if err != nil {
		return nil, fmt.Errorf("subscribe to %s: %w", subject, err)
	}
	return func() error {
		// Unlike Unsubscribe, this answers the calls that are already on their way.
		if err := sub.Drain(); !errors.Is(err, nats.ErrConnectionClosed) {
			return err
		}
		return nil
	}, nil
}
