// Command chaos-worker is the chaos task as it runs in a real VM.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
)

const runDir = "/run/rekindle/"

func main() {
	g := &guest{}
	g.running, _ = signal.NotifyContext(context.Background(), syscall.SIGTERM) // it lasts as long as the process
	g.api.Transport = &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", runDir+"api.sock")
	}}
	os.Exit(worker.Run(g))
}

// guest implements [worker.Guest].
type guest struct {
	// running ends at SIGTERM.
	running context.Context
	api     http.Client
	held    []byte
}

func (*guest) Getenv(name string) string { return os.Getenv(name) }

func (*guest) Stdout() io.Writer { return os.Stdout }

func (*guest) Start() (input, state []byte, err error) {
	if input, err = os.ReadFile(runDir + "input.json"); err != nil {
		return nil, nil, err
	}
	if state, err = os.ReadFile(runDir + "state"); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return input, state, err
}

func (g *guest) Sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-g.running.Done():
		return false
	}
}

func (*guest) Heap() *[]byte { return nil }

// Allocate marks each page as it takes it, and panics if a later call finds a mark changed.
func (g *guest) Allocate(size int) {
	const pageSize = 4096
	mark := func(offset int) byte { return byte(offset/pageSize%255 + 1) }
	for i := 0; i < len(g.held); i += pageSize {
		if g.held[i] != mark(i) {
			panic(fmt.Sprintf("the memory at offset %d has changed", i))
		}
	}
	if size > len(g.held) {
		g.held = make([]byte, size)
		for i := 0; i < size; i += pageSize {
			g.held[i] = mark(i)
		}
	}
}

func (*guest) Files() (worker.Files, error) {
	entries, err := os.ReadDir(".")
	files := worker.Files{}
	for _, entry := range entries {
		data, readErr := os.ReadFile(entry.Name())
		files[entry.Name()], err = data, errors.Join(err, readErr)
	}
	return files, err
}

func (*guest) Apply(changes worker.Files) (err error) {
	for name, data := range changes {
		if data == nil {
			err = errors.Join(err, os.Remove(name))
		} else {
			err = errors.Join(err, os.WriteFile(name, data, 0o644))
		}
	}
	return err
}

func (g *guest) Progress(done, total int, message string) error {
	return g.put("progress", fmt.Appendf(nil, `{"done":%d,"total":%d,"message":%q}`, done, total, message))
}

func (g *guest) Checkpoint(state []byte) error { return g.put("checkpoint", state) }

func (g *guest) Result(document []byte) error { return g.put("result", document) }

func (g *guest) put(what string, body []byte) error {
	req, err := http.NewRequest(http.MethodPut, "http://rekindle/"+what, bytes.NewReader(body))
	if err != nil {
		return err
	}
	resp, err := g.api.Do(req)
	if err != nil {
		return err
	}
	reason, err := io.ReadAll(resp.Body)
	if resp.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("send %s: %s: %s", what, resp.Status, reason)
	}
	return errors.Join(err, resp.Body.Close())
}
