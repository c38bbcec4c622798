package helper

import (
	"bufio"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/rekindle-vm/rekindle/guest/internal/unpack"
)

// invocation is one run of the helper.
type invocation struct {
	socket string
	stdin  io.Reader
	stdout io.Writer
}

func (i invocation) print(answer io.Reader) error {
	_, err := io.Copy(i.stdout, answer)
	return err
}

func (i invocation) spawn(args []string) (err error) {
	if len(args) != 2 {
		return usageError("spawn needs KEY and FILE")
	}
	source := i.stdin
	if args[1] != "-" {
		if source, err = os.Open(args[1]); err != nil {
			return err
		}
	}
	file, err := io.ReadAll(io.LimitReader(source, maxInput))
	if err != nil {
		return err
	}
	return send(i.socket, "POST", "/spawn?key="+escape(args[0]), file, i.print)
}

func (i invocation) wait(ids []string) error {
	if len(ids) == 0 {
		return usageError("wait needs the ID of a child")
	}
	return send(i.socket, "POST", "/wait", []byte(strings.Join(ids, " ")), func(answer io.Reader) (failed error) {
		for lines := bufio.NewReader(io.TeeReader(answer, i.stdout)); ; {
			line, err := lines.ReadString('\n')
			if errors.Is(err, io.EOF) {
				return failed
			} else if err != nil {
				return err
			}
			if _, state, _ := strings.Cut(line, `"state":`); !strings.HasPrefix(state, `"succeeded"`) {
				failed = errors.New("not every child has succeeded")
			}
		}
	})
}

func (i invocation) fetch(args []string) error {
	if len(args) != 3 || args[2] == "" {
		return usageError("fetch needs ID, PATH and DEST")
	}
	return send(i.socket, "POST", "/fetch?id="+escape(args[0])+"&path="+escape(args[1]), nil, func(answer io.Reader) error {
		if err := (unpack.Writer{UID: -1, GID: -1, Fetching: true}).Blob(args[2], answer); err != nil {
			return err
		}
		_, err := io.Copy(io.Discard, answer)
		return err
	})
}

func (i invocation) receive(args []string) error {
	var names []string
	query := ""
	for ; len(args) > 0; args = args[1:] {
		if timeout, joined := strings.CutPrefix(args[0], "--timeout="); joined {
			query = "&timeout=" + escape(timeout)
		} else if args[0] == "--timeout" && len(args) > 1 {
			query, args = "&timeout="+escape(args[1]), args[1:]
		} else {
			names = append(names, args[0])
		}
	}
	if len(names) != 1 || strings.HasPrefix(names[0], "--") {
		return usageError("receive needs one NAME, and takes --timeout DURATION")
	}
	return send(i.socket, "POST", "/receive?name="+escape(names[0])+query, nil, i.print)
}

func (i invocation) sleep(args []string) error {
	if len(args) != 1 {
		return usageError("sleep needs one DURATION")
	}
	return send(i.socket, "POST", "/sleep?duration="+escape(args[0]), nil, i.print)
}

// escape makes text fit for a query.
func escape(text string) string {
	var out []byte
	for _, b := range []byte(text) {
		if b <= ' ' || b > '~' || strings.IndexByte("%&+;#", b) >= 0 {
			out = append(out, '%', hex[b>>4], hex[b&15])
		} else {
			out = append(out, b)
		}
	}
	return string(out)
}
