package sim

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"path"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/guest/request"
)

// ErrTerminated ends a call at SIGTERM.
var ErrTerminated = errors.New("terminated")

// Child is how one has ended.
type Child struct {
	ID, State string
	Result    json.RawMessage
}

// Spawn submits a task file as a child, and returns its id.
func (g *Guest) Spawn(key string, file []byte) (id string, _ error) {
	answer, err := g.call(proto.Request{Verb: proto.Spawn, Name: key, Data: file}, Forever)
	return strings.TrimSpace(string(answer)), err
}

// Wait returns once the children have ended. The program rests meanwhile, as it does in Receive and
// SleepFor: see [Guest.Heap]. Restored, it makes the same call again, whose time limit then runs on.
func (g *Guest) Wait(ids ...string) (children []Child, _ error) {
	answer, err := g.call(proto.Request{Verb: proto.Wait, Data: []byte(strings.Join(ids, " "))}, Forever)
	for line := range bytes.Lines(answer) {
		var child Child
		err = errors.Join(err, json.Unmarshal(line, &child))
		children = append(children, child)
	}
	return children, err
}

// Fetch copies a file or a folder from a child's final files.
func (g *Guest) Fetch(id, name, dest string) error {
	answer, err := g.call(proto.Request{Verb: proto.Fetch, Name: id, Data: []byte(name)}, Forever)
	if err == nil {
		g.Do(func() { err = g.files.writeBlob(g.resolve(dest), answer) })
	}
	return err
}

// Forever is no timeout.
const Forever time.Duration = -1

// Receive returns the next signal of a name, or [request.ErrTimedOut].
func (g *Guest) Receive(name string, timeout time.Duration) (json.RawMessage, error) {
	answer, err := g.call(proto.Request{Verb: proto.Receive, Name: name}, timeout)
	return bytes.TrimSpace(answer), err
}

// SleepFor is `rekindle sleep`. Unlike in Sleep, the task may give up its VM.
func (g *Guest) SleepFor(d time.Duration) error {
	_, err := g.call(proto.Request{Verb: proto.Sleep}, max(d, 0))
	return err
}

func (g *Guest) call(r proto.Request, timeout time.Duration) ([]byte, error) {
	g.yield()
	defer g.yield()
	ctx, cancel := context.WithCancelCause(g.Context())
	defer cancel(nil)
	go func() {
		select {
		case <-g.Terminated():
			cancel(ErrTerminated)
		case <-ctx.Done():
		}
	}()

	call, rest := request.Call{Request: r}, func(wait func()) { wait() }
	if timeout != Forever {
		call.Until = time.Now().Add(timeout)
		if last := g.timed.Load(); last != nil && g.machine.driver.Kind != "" && last.Verb == r.Verb && last.Name == r.Name {
			call.Until = last.Until
		}
		g.timed.Store(&call)
		defer g.timed.Store(nil)
	}
	if r.Verb.Waits() {
		rest = g.rest
	}
	var answer bytes.Buffer
	err := g.machine.agent.requests.Do(ctx, call, &answer, rest)
	return answer.Bytes(), err
}

// activity has no other processes to report.
func (a *agent) activity(_ proto.Frame, stream *proto.Stream) error {
	list, _ := a.requests.List()
	return stream.SendJSON(proto.KindSample, proto.Activity{Version: list.Version, Callers: len(list.IDs)})
}

// writeBlob unpacks the regular files of another task. It takes anything else for one file, an uploaded folder too.
func (f *files) writeBlob(dest string, blob []byte) error {
	archive := tar.NewReader(bytes.NewReader(blob))
	mark, _ := archive.Next() // most blobs are no tar
	if mark == nil || mark.PAXRecords[proto.SavedRecord] == "" {
		f.write(dest, blob)
		return nil
	}
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		data, err := io.ReadAll(archive)
		switch {
		case err != nil:
			return err
		case mark.PAXRecords[proto.SavedRecord] == "file":
			f.write(dest, data)
		case header.Typeflag == tar.TypeReg:
			f.write(path.Join(dest, header.Name), data)
		}
	}
}
