package cli

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"

	"golang.org/x/term"

	"github.com/rekindle-vm/rekindle/schemas"
)

// terminalSize is that of the user's terminal, else the traditional one.
func (c *console) terminalSize() schemas.Terminal {
	for _, stream := range []any{c.stdout, c.stdin} {
		if f, ok := stream.(*os.File); ok {
			if cols, rows, err := term.GetSize(int(f.Fd())); err == nil && cols > 0 && rows > 0 {
				return schemas.Terminal{Rows: uint16(rows), Cols: uint16(cols)}
			}
		}
	}
	return schemas.Terminal{Rows: 24, Cols: 80}
}

// watchSize gives the terminal's size now, and after each change. It is nil without a terminal.
func (c *console) watchSize(ctx context.Context) <-chan schemas.Terminal {
	if !isTerminal(c.stdout) && !isTerminal(c.stdin) {
		return nil
	}
	changed, sizes := make(chan os.Signal, 1), make(chan schemas.Terminal)
	notifyOfResize(changed)
	go func() {
		defer signal.Stop(changed)
		for ctx.Err() == nil {
			select {
			case sizes <- c.terminalSize():
			case <-ctx.Done():
			}
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}()
	return sizes
}

// makeRaw has stdin, which is a terminal, pass on each key as it is typed, Ctrl-C included.
func (c *console) makeRaw() (restore func(), err error) {
	fd := int(c.stdin.(*os.File).Fd())
	before, err := term.MakeRaw(fd)
	if err != nil {
		return nil, fmt.Errorf("set up the terminal: %w", err)
	}
	restoreNotices := c.redirectNotices(rawLines{c.stderr})
	return func() {
		restoreNotices()
		_ = term.Restore(fd, before) // fails only if the terminal is gone
	}, nil
}

// rawLines writes whole lines to a raw terminal, where a line feed alone keeps the column.
type rawLines struct{ w io.Writer }

func (r rawLines) Write(line []byte) (int, error) {
	_, err := fmt.Fprintf(r.w, "\r\n%s\r\n", bytes.TrimSuffix(line, []byte("\n")))
	return len(line), err
}

// detachReader watches what is typed for Ctrl-P Ctrl-Q. Unlike docker it does not
// hold a Ctrl-P back, which would make a shell's history lag by a key.
type detachReader struct {
	keys   io.Reader
	detach func()
	last   byte
}

func (r *detachReader) Read(p []byte) (int, error) {
	const ctrlP, ctrlQ = 0x10, 0x11
	n, err := r.keys.Read(p)
	for i, key := range p[:n] {
		if r.last == ctrlP && key == ctrlQ {
			r.detach()
			return i, nil
		}
		r.last = key
	}
	return n, err
}
