// Package helper is the `rekindle` command inside a VM: a client of the task's
// socket. A shell script runs it at every step, often on an emulated CPU, so it
// imports little: not net or encoding/json.
package helper

import (
	"errors"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/rekindle-vm/rekindle/guest/internal/layout"
)

// Socket is where a task's socket is.
const Socket = layout.Socket

const usage = `Usage:
  rekindle checkpoint [STATE|-]            save STATE and the task's files as one
  rekindle progress DONE TOTAL [MESSAGE]   report how far the task has come
  rekindle result JSON|-                   set the task's result
  rekindle spawn KEY FILE|-                submit a child from a task file, and print its id
  rekindle wait ID...                      wait for children, and print a JSON line for each
  rekindle fetch ID PATH DEST              copy a file or a folder from a child's final files
  rekindle receive [--timeout D] NAME      print the next signal of that name
  rekindle sleep DURATION                  wait, such as 90s or 7d, without holding a VM

- reads the value from standard input. Without STATE, the state is empty.
After a restart, the last STATE is in /run/rekindle/state.
The same KEY again is the same child. wait exits 1 unless all children
succeeded, and receive exits 124 at its timeout.
`

// maxInput is more than the socket accepts, which then names its limit.
const maxInput = 1 << 20

// maxMessage is more than the socket keeps of a progress message.
const maxMessage = 2 << 10

const hex = "0123456789abcdef"

type usageError string

func (e usageError) Error() string { return string(e) }

// Main runs the helper with the arguments after its name, and returns its exit
// code: 1 if the request failed, 2 if it was malformed, and 124 if it timed out.
func Main(socket string, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	if wantsHelp(args) {
		return finish(stdout, usage, 0)
	}
	if len(args) == 0 {
		return finish(stderr, usage, 2)
	}
	err := invocation{socket, stdin, stdout}.run(args[0], args[1:])
	if errors.Is(err, errTimedOut) {
		return 124
	}
	if _, ok := errors.AsType[usageError](err); ok {
		return finish(stderr, "rekindle: "+err.Error()+"\n\n"+usage, 2)
	}
	if err != nil {
		return finish(stderr, "rekindle "+args[0]+": "+err.Error()+"\n", 1)
	}
	return 0
}

func (i invocation) run(command string, args []string) error {
	switch command {
	case "spawn":
		return i.spawn(args)
	case "wait":
		return i.wait(args)
	case "fetch":
		return i.fetch(args)
	case "receive":
		return i.receive(args)
	case "sleep":
		return i.sleep(args)
	}
	body, err := requestBody(command, args, i.stdin)
	if err != nil {
		return err
	}
	return send(i.socket, "PUT", "/"+command, body, nil)
}

func wantsHelp(args []string) bool {
	for i, arg := range args[:min(len(args), 2)] {
		if arg == "-h" || arg == "--help" || (i == 0 && arg == "help") {
			return true
		}
	}
	return false
}

func finish(w io.Writer, text string, code int) int {
	if _, err := io.WriteString(w, text); err != nil {
		return max(code, 1)
	}
	return code
}

func requestBody(command string, args []string, stdin io.Reader) ([]byte, error) {
	switch {
	case command == "progress":
		return progressBody(args)
	case command != "checkpoint" && command != "result":
		return nil, usageError("unknown command " + strconv.Quote(command) + " (this is the helper inside a task's VM)")
	case len(args) > 1:
		return nil, usageError(command + " takes one argument, and got " + strconv.Itoa(len(args)) + ": put it in quotes")
	case len(args) == 0 && command == "result":
		return nil, usageError("result needs JSON, or - to read it from standard input")
	case len(args) == 0:
		return nil, nil
	case args[0] == "-":
		return io.ReadAll(io.LimitReader(stdin, maxInput))
	}
	return []byte(args[0]), nil
}

func progressBody(args []string) ([]byte, error) {
	if len(args) < 2 {
		return nil, usageError("progress needs DONE and TOTAL")
	}
	var body []byte
	for i, key := range []string{`{"done":`, `,"total":`} {
		n, err := strconv.ParseUint(args[i], 10, 63)
		if err != nil {
			return nil, usageError("DONE and TOTAL are whole numbers from 0, and " + strconv.Quote(args[i]) + " is not")
		}
		body = strconv.AppendUint(append(body, key...), n, 10)
	}
	// As with echo, the words of a message need no quotes.
	message := strings.Join(args[2:], " ")
	body = append(body, `,"message":`...)
	return append(appendJSON(body, message[:min(len(message), maxMessage)]), '}'), nil
}

func appendJSON(out []byte, text string) []byte {
	out = append(out, '"')
	for _, r := range text {
		if r < ' ' || r == '"' || r == '\\' {
			out = append(out, '\\', 'u', '0', '0', hex[r>>4], hex[r&15])
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
	return append(out, '"')
}
