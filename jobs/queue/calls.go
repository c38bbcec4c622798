package queue

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
)

// Sandboxes are not queued: someone is waiting. So servers call runners
// directly, by request and reply, and store nothing.

// Answer is a runner's reply to a call.
type Answer string

// The answers.
const (
	Yes Answer = "yes"
	// Full refuses a placement for lack of capacity, and Capped for its owner's limit.
	Full   Answer = "full"
	Capped Answer = "capped"
	// Later means that the sandbox has moved on, or is about to: read the ledger again.
	Later Answer = "later"
	// Reloaded is not Yes, which a runner also says to a verb that it does not know.
	Reloaded Answer = "reloaded"
)

// Placement asks a runner to host a sandbox.
type Placement struct {
	Ticket      ledger.Ticket `json:"ticket"`
	Memory      int64         `json:"memory"`
	MaxMemory   int64         `json:"max_memory,omitempty"`
	Traceparent string        `json:"traceparent,omitempty"`
}

// Verb is a call to a hosted sandbox.
type Verb string

// The verbs.
const (
	// Touch announces a call, so that the sandbox stays awake for it.
	Touch Verb = "touch"
	// Await is answered with Yes once the sandbox has booted, and with Later if it fails to or takes over a second.
	Await Verb = "await"
	// Drop says that the sandbox was removed. Its answer comes once the VM is gone.
	Drop Verb = "drop"
	// Sleep is answered with Later, or with Full if the sandbox's files cannot be saved.
	Sleep Verb = "sleep"
	// Reload says that the sandbox's spec has changed. Its answer is Reloaded, once that is in force.
	Reload Verb = "reload"
)

// A runner's name is any text, so its subject is a hash.
func runnerSubject(name string) string {
	return fmt.Sprintf("rekindle.runner.%.16x", sha256.Sum256([]byte(name)))
}

func sandboxSubject(token string) string { return "rekindle.sandbox." + token }

// Place asks a runner to host a sandbox. Yes means that it has claimed it.
func (q *Queue) Place(ctx context.Context, runner string, p Placement) (Answer, error) {
	return q.request(ctx, runnerSubject(runner), p)
}

// OnPlace answers the placements for a runner, until stop is called.
func (q *Queue) OnPlace(runner string, answer func(Placement) Answer) (stop func() error, err error) {
	return serveRequests(q, runnerSubject(runner), answer)
}

// CallSandbox calls whoever holds a claim on a sandbox.
func (q *Queue) CallSandbox(ctx context.Context, token string, verb Verb) (Answer, error) {
	return q.request(ctx, sandboxSubject(token), verb)
}

// OnSandboxCall answers the calls for a claim, until stop is called.
func (q *Queue) OnSandboxCall(token string, answer func(Verb) Answer) (stop func() error, err error) {
	return serveRequests(q, sandboxSubject(token), answer)
}

// ForkReply is a runner's answer to a request for forks.
type ForkReply struct {
	// Done is false while the runner is at work, or cannot begin. The same request is then to be repeated.
	Done bool `json:"done"`
	// Error is about the last fork that failed, and Full says that it was for lack of storage.
	Error string `json:"error,omitempty"`
	Full  bool   `json:"full,omitempty"`
}

func forkSubject(token string) string { return sandboxSubject(token) + ".fork" }

// Fork asks whoever holds a claim on a sandbox to record copies of it.
func (q *Queue) Fork(ctx context.Context, token string, forks []ledger.Fork) (reply ForkReply, _ error) {
	answer, err := q.request(ctx, forkSubject(token), forks)
	if err == nil {
		err = json.Unmarshal([]byte(answer), &reply)
	}
	return reply, err
}

// OnFork answers those requests for a claim, until stop is called.
func (q *Queue) OnFork(token string, answer func([]ledger.Fork) ForkReply) (stop func() error, err error) {
	return serveRequests(q, forkSubject(token), func(forks []ledger.Fork) Answer {
		data, _ := json.Marshal(answer(forks)) // text and flags always encode
		return Answer(data)
	})
}

// RoundTrip checks that the NATS server answers, with no need for JetStream.
func (q *Queue) RoundTrip(ctx context.Context) error { return q.call(ctx, q.conn.FlushWithContext) }

func (q *Queue) request(ctx context.Context, subject string, question any) (answer Answer, _ error) {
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

func serveRequests[T any](q *Queue, subject string, answer func(T) Answer) (stop func() error, err error) {
	sub, err := q.conn.QueueSubscribe(subject, "runner", func(msg *nats.Msg) {
		var question T
		if json.Unmarshal(msg.Data, &question) == nil {
			go func() { _ = msg.Respond([]byte(answer(question))) }() // a caller that gets no answer reads the ledger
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

// MaskedRead asks a runner for part of a task's saved file, with the task's
// secrets masked. The runner reads the store itself: if it masked bytes that it
// was sent, its answers would confirm guesses at a value.
//
// A folder reads as the name and the link target of each entry, each ended by a NUL.
type MaskedRead struct {
	Task  string         `json:"task"`
	Files checkpoint.Ref `json:"files"`
	Path  []byte         `json:"path"`
	// Offset is zero, or the Next of an earlier page.
	Offset int64 `json:"offset"`
}

// MaskedPage is the answer to a [MaskedRead].
type MaskedPage struct {
	Data []byte `json:"data"`
	Next int64  `json:"next"`
	Last bool   `json:"last"`
}

type maskedReply struct {
	MaskedPage
	Error string `json:"error,omitempty"`
}

func maskedSubject(runner string) string { return runnerSubject(runner) + ".masked" }

// ReadMasked asks a runner for one page.
func (q *Queue) ReadMasked(ctx context.Context, runner string, read MaskedRead) (MaskedPage, error) {
	var reply maskedReply
	answer, err := q.request(ctx, maskedSubject(runner), read)
	if err == nil {
		err = json.Unmarshal([]byte(answer), &reply)
	}
	if err == nil && reply.Error != "" {
		err = errors.New(reply.Error)
	}
	return reply.MaskedPage, err
}

// OnMaskedRead answers the reads for a runner, until stop is called.
func (q *Queue) OnMaskedRead(runner string, answer func(context.Context, MaskedRead) (MaskedPage, error)) (stop func() error, err error) {
	return serveRequests(q, maskedSubject(runner), func(read MaskedRead) Answer {
		ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
		defer cancel()
		page, err := answer(ctx, read)
		reply := maskedReply{MaskedPage: page}
		if err != nil {
			reply = maskedReply{Error: err.Error()}
		}
		data, _ := json.Marshal(reply) // bytes and numbers always encode
		return Answer(data)
	})
}
