package cli

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/mattn/go-runewidth"
	"golang.org/x/term"
	"golang.org/x/time/rate"

	"github.com/rekindle-vm/rekindle/schemas"
)

// ticker is a terminal's last line, while it tells of something that is under way.
// It gives way to whatever else is printed.
type ticker struct {
	shown bool
	// midLine says that a task's output has not ended its line, which must not be drawn over.
	midLine bool
}

const eraseLine = "\r\x1b[K"

func (t *ticker) erase(stderr io.Writer) {
	if t.shown {
		_, _ = io.WriteString(stderr, eraseLine) // there is nowhere to report it
	}
	t.shown = false
}

var percentage = regexp.MustCompile(`: (\d+)%$`)

// tick puts text on the ticker, with a bar if it ends in a percentage, or clears
// it. It returns false if there is no place for one.
func (c *console) tick(text string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !redraws(c.stderr) || c.ticker.midLine {
		return false
	}
	if c.ticker.erase(c.stderr); text == "" {
		return true
	}
	if m := percentage.FindStringSubmatch(text); m != nil {
		percent, _ := strconv.ParseInt(m[1], 10, 8) // one that is too large reads as the largest
		text = fmt.Sprintf("%s %3d%%  %s", gauge(percent, 100), percent, text[:len(text)-len(m[0])])
	}
	text = harmless(text)
	if width, _, err := term.GetSize(int(c.stderr.(*os.File).Fd())); err == nil && width > 1 {
		text = runewidth.Truncate(text, width-1, "…") // a line that wraps cannot be erased
	}
	_, _ = io.WriteString(c.stderr, text) // as above
	c.ticker.shown = true
	return true
}

// showUploads returns a handler that counts uploaded bytes on the ticker, once there are many.
func (c *console) showUploads() func(bytes int) {
	var sent atomic.Int64
	pace := rate.Sometimes{Interval: 100 * time.Millisecond}
	return func(bytes int) {
		if total := sent.Add(int64(bytes)); total > int64(schemas.MiB) {
			pace.Do(func() { c.tick("uploading: " + size(total) + " so far") })
		}
	}
}
