package queue

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/rekindle-vm/rekindle/checkpoint"
)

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
	answer, err := q.ask(ctx, maskedSubject(runner), read)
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
	return answerCalls(q, maskedSubject(runner), func(read MaskedRead) Answer {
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
