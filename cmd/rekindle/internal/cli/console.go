package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/rekindle-vm/rekindle/schemas"
)

// console is a command's standard streams. Its methods are safe for concurrent use.
type console struct {
	stdin io.Reader

	mu             sync.Mutex
	stdout, stderr io.Writer
	ticker         ticker
}

func newConsole(cmd *cobra.Command) *console {
	return &console{stdin: cmd.InOrStdin(), stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr()}
}

func addJSONFlag(cmd *cobra.Command, asJSON *bool, record string) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print "+record+" as JSON, one a line")
}

// remark writes a line for the user to stderr.
func (c *console) remark(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ticker.erase(c.stderr)
	_, _ = fmt.Fprintln(c.stderr, paint(colourful(c.stderr), faint, "rekindle:"), harmless(fmt.Sprintf(format, args...))) // there is nowhere to report it
}

// divertRemarks sends remarks to w until restore is called.
func (c *console) divertRemarks(w io.Writer) (restore func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	original := c.stderr
	c.stderr = w
	return func() { c.divertRemarks(original) }
}

func (c *console) printLine(line string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ticker.erase(c.stderr)
	_, err := fmt.Fprintln(c.stdout, harmless(line))
	return err
}

func (c *console) printJSON(record any) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ticker.erase(c.stderr)
	enc := json.NewEncoder(c.stdout)
	enc.SetEscapeHTML(false)
	return enc.Encode(record)
}

// printTask names a task that a command acted on.
func (c *console) printTask(status schemas.Status, asJSON bool) error {
	if asJSON {
		return c.printJSON(status)
	}
	return c.printLine(status.ID)
}

// printOutput passes on what a task wrote, to the stream it wrote it to.
func (c *console) printOutput(piece schemas.Output) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ticker.erase(c.stderr)
	c.ticker.midLine = !bytes.HasSuffix(piece.Data, []byte("\n"))
	w := c.stdout
	if piece.Stream == schemas.Stderr {
		w = c.stderr
	}
	_, err := w.Write(piece.Data)
	return err
}

// harmless spells out whatever in text could move the cursor, start an escape
// sequence, break the line or reorder it.
func harmless(text string) string {
	var b strings.Builder
	for _, r := range text { // a byte that is not UTF-8 comes as U+FFFD
		if unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control) {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// shorten cuts text to at most width characters.
func shorten(text string, width int) string {
	if utf8.RuneCountInString(text) <= width {
		return text
	}
	return string([]rune(text)[:width-1]) + "…"
}

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}
