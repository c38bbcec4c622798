package cli

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/rekindle-vm/rekindle/schemas"
)

// read returns what a file holds, or stdin for "-". Either may block for ever,
// so it is read on the side, and abandoned when ctx ends.
func (c *console) read(ctx context.Context, name string, limit schemas.Size) ([]byte, error) {
	var (
		data []byte
		err  error
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		data, err = c.readUpTo(name, int64(limit)+1)
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-done:
	}
	if len(data) > int(limit) {
		return nil, fmt.Errorf("%s is over %v; larger data goes in a task's files", sourceName(name), limit)
	}
	return data, err
}

func (c *console) readUpTo(name string, limit int64) ([]byte, error) {
	if name == "-" {
		return io.ReadAll(io.LimitReader(c.stdin, limit))
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer discard(f)
	return io.ReadAll(io.LimitReader(f, limit))
}

func sourceName(name string) string {
	if name == "-" {
		return "stdin"
	}
	return name
}

// discard closes what was only read, and so has nothing to lose.
func discard(c io.Closer) { _ = c.Close() }
