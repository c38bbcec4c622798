package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/mattn/go-runewidth"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/time/rate"

	"github.com/rekindle-vm/rekindle/schemas"
)

// console is a command's standard streams. Its methods are safe for concurrent use.
type console struct {
	stdin io.Reader

	mu             sync.Mutex
	stdout, stderr io.Writer
	statusLine     statusLine
}

func newConsole(cmd *cobra.Command) *console {
	return &console{stdin: cmd.InOrStdin(), stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr()}
}

func addJSONFlag(cmd *cobra.Command, asJSON *bool, record string) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print "+record+" as JSON, one a line")
}

// notify writes a line for the user to stderr.
func (c *console) notify(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.statusLine.erase(c.stderr)
	_, _ = fmt.Fprintln(c.stderr, paint(useColour(c.stderr), faint, "rekindle:"), sanitize(fmt.Sprintf(format, args...))) // there is nowhere to report it
}

// redirectNotices sends notices to w until restore is called.
func (c *console) redirectNotices(w io.Writer) (restore func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	original := c.stderr
	c.stderr = w
	return func() { c.redirectNotices(original) }
}

func (c *console) printLine(line string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.statusLine.erase(c.stderr)
	_, err := fmt.Fprintln(c.stdout, sanitize(line))
	return err
}

func (c *console) printJSON(record any) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.statusLine.erase(c.stderr)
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
	c.statusLine.erase(c.stderr)
	c.statusLine.midLine = !bytes.HasSuffix(piece.Data, []byte("\n"))
	w := c.stdout
	if piece.Stream == schemas.Stderr {
		w = c.stderr
	}
	_, err := w.Write(piece.Data)
	return err
}

// sanitize escapes whatever in text could move the cursor, start an escape
// sequence, break the line or reorder it.
func sanitize(text string) string {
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

// statusLine is a terminal's last line, while it shows the progress of something.
// It is erased before anything else is printed.
type statusLine struct {
	shown bool
	// midLine says that a task's output has not ended its line, which must not be drawn over.
	midLine bool
}

const eraseLine = "\r\x1b[K"

func (l *statusLine) erase(stderr io.Writer) {
	if l.shown {
		_, _ = io.WriteString(stderr, eraseLine) // there is nowhere to report it
	}
	l.shown = false
}

var percentage = regexp.MustCompile(`: (\d+)%$`)

// setStatus puts text on the status line, with a bar if it ends in a percentage, or clears
// it. It returns false if the terminal cannot show one.
func (c *console) setStatus(text string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !canRedraw(c.stderr) || c.statusLine.midLine {
		return false
	}
	if c.statusLine.erase(c.stderr); text == "" {
		return true
	}
	if m := percentage.FindStringSubmatch(text); m != nil {
		percent, _ := strconv.ParseInt(m[1], 10, 8) // one that is too large reads as the largest
		text = fmt.Sprintf("%s %3d%%  %s", drawBar(percent, 100), percent, text[:len(text)-len(m[0])])
	}
	text = sanitize(text)
	if width, _, err := term.GetSize(int(c.stderr.(*os.File).Fd())); err == nil && width > 1 {
		text = runewidth.Truncate(text, width-1, "…") // a line that wraps cannot be erased
	}
	_, _ = io.WriteString(c.stderr, text) // as above
	c.statusLine.shown = true
	return true
}

// showUploads returns a handler that counts uploaded bytes on the status line, once there are many.
func (c *console) showUploads() func(bytes int) {
	var sent atomic.Int64
	throttle := rate.Sometimes{Interval: 100 * time.Millisecond}
	return func(bytes int) {
		if total := sent.Add(int64(bytes)); total > int64(schemas.MiB) {
			throttle.Do(func() { c.setStatus("uploading: " + size(total) + " so far") })
		}
	}
}

// The parameters of the terminal's styles.
const (
	bold   = "1"
	faint  = "2"
	red    = "31"
	green  = "32"
	yellow = "33"
	cyan   = "36"
)

// stateColours covers the states of tasks, sandboxes and runners, and the outcomes of attempts.
var stateColours = map[string]string{
	"running": cyan, "succeeded": green, "ready": green,
	"retrying": yellow, "waiting": yellow, "stalled": yellow, "draining": yellow,
	"failed": red, "oom": red, "exit": red, "setup": red, "timeout": red, "lost": red,
	"cancelled": faint, "drained": faint, "suspended": faint, "sleeping": faint,
}

// canRedraw reports whether a stream is a terminal that can move its cursor.
func canRedraw(stream any) bool { return isTerminal(stream) && os.Getenv("TERM") != "dumb" }

func useColour(stream any) bool { return canRedraw(stream) && os.Getenv("NO_COLOR") == "" }

func paint(on bool, style, text string) string {
	if !on || style == "" {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

func paintState(on bool, state string) string {
	return paint(on, stateColours[strings.TrimSpace(state)], state)
}

// unlessDone runs a read that may block for ever, and abandons it when ctx ends.
func unlessDone(ctx context.Context, read func() ([]byte, error)) ([]byte, error) {
	var (
		data []byte
		err  error
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		data, err = read()
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-done:
		return data, err
	}
}

// read returns what a file holds, or stdin for "-".
func (c *console) read(ctx context.Context, name string, limit schemas.Size) ([]byte, error) {
	data, err := unlessDone(ctx, func() ([]byte, error) { return c.readUpTo(name, int64(limit)+1) })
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
