package qemu

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// qmp is a client of QEMU's machine protocol. Its calls end when QEMU does.
type qmp struct {
	conn    *net.UnixConn
	replies *json.Decoder // nil until the first call
	// migration is the status in the latest event about one.
	migration string
}

type object = map[string]any

// call runs a command, and may pass a file with it.
func (q *qmp) call(command string, arguments object, file *os.File) error {
	if q.replies == nil {
		q.replies = json.NewDecoder(q.conn)
		if err := q.call("qmp_capabilities", object{}, nil); err != nil {
			return err
		}
	}
	request, err := json.Marshal(object{"execute": command, "arguments": arguments})
	if err != nil {
		return err
	}
	var rights []byte
	if file != nil {
		rights = unix.UnixRights(int(file.Fd()))
	}
	_, _, err = q.conn.WriteMsgUnix(request, rights, nil)
	for answered := false; err == nil && !answered; {
		answered, err = q.read()
	}
	if err != nil {
		return fmt.Errorf("ask QEMU to %s: %w", command, err)
	}
	return nil
}

// read takes in one message, and reports whether it was an answer.
func (q *qmp) read() (answered bool, err error) {
	var message struct {
		Return json.RawMessage
		Error  *struct{ Desc string }
		Event  string
		Data   struct{ Status string }
	}
	if err := q.replies.Decode(&message); err != nil {
		return false, err
	}
	if message.Error != nil {
		return true, errors.New(message.Error.Desc)
	}
	if message.Event == "MIGRATION" {
		q.migration = message.Data.Status
	}
	return message.Return != nil, nil
}

// load gives a machine the state of a template or a snapshot. That goes through a pipe, since
// QEMU 11 takes no regular file by descriptor, and releases before 8.2 take none by name.
func (q *qmp) load(state io.ReaderAt) error {
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	go func() {
		// QEMU reports a state that is cut short.
		_, _ = io.Copy(w, io.NewSectionReader(state, 0, math.MaxInt64))
		_ = w.Close()
	}()
	return errors.Join(q.migrateFrom(r), r.Close())
}

func (q *qmp) migrateFrom(pipe *os.File) error {
	for _, step := range []struct {
		command   string
		arguments object
		file      *os.File
	}{
		{"migrate-set-capabilities", object{"capabilities": []object{{"capability": "events", "state": true}}}, nil},
		{"getfd", object{"fdname": "state"}, pipe},
		{"migrate-incoming", object{"uri": "fd:state"}, nil},
	} {
		if err := q.call(step.command, step.arguments, step.file); err != nil {
			return err
		}
	}
	for q.migration != "completed" {
		if q.migration == "failed" {
			return errors.New("QEMU failed to load the state")
		}
		if _, err := q.read(); err != nil {
			return fmt.Errorf("wait for QEMU to load the state: %w", err)
		}
	}
	return nil
}
