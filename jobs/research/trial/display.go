package trial

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/rekindle-vm/rekindle/schemas"
)

const nameWidth = 9

// display shows tasks' events as they come.
type display interface {
	// add returns the function that shows one task's events.
	add(name string) func(schemas.Event)
	close()
}

func newDisplay(out io.Writer) display {
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		return &bars{progress: mpb.New(mpb.WithOutput(out), mpb.WithWidth(siteCount+2))}
	}
	return &lines{out: out}
}

// narrate puts an event in words, or returns "" for a routine one.
func narrate(e schemas.Event) string {
	memory := schemas.Size(e.MemoryBytes)
	switch {
	case e.Type == schemas.EventStarted && e.Checkpoint > 0:
		return fmt.Sprintf("attempt %d, %v, after page %d", e.Attempt, memory, e.Checkpoint)
	case e.Type == schemas.EventStarted:
		return fmt.Sprintf("attempt %d, %v", e.Attempt, memory)
	case e.Type == schemas.EventRetrying && e.Outcome == schemas.OutcomeOOM:
		return e.Message
	case e.Type == schemas.EventSucceeded:
		return fmt.Sprintf("succeeded on attempt %d", e.Attempt)
	case e.Type == schemas.EventRetrying, e.Type == schemas.EventWarning, e.Type.Final():
		return fmt.Sprintf("%s: %q", e.Type, e.Message)
	}
	return ""
}

// pagesDone returns how far a task is, if the event tells. Each page ends in a checkpoint.
func pagesDone(e schemas.Event) (int64, bool) {
	return e.Checkpoint, e.Type == schemas.EventCheckpoint
}

// lines is the display for logs and pipes.
type lines struct {
	mu  sync.Mutex
	out io.Writer
}

func (l *lines) add(name string) func(schemas.Event) {
	const every = 5
	return func(e schemas.Event) {
		text := narrate(e)
		if done, ok := pagesDone(e); ok && done%every == 0 {
			text = fmt.Sprintf("%d/%d pages", done, siteCount)
		}
		if text != "" {
			l.mu.Lock()
			defer l.mu.Unlock()
			say(l.out, "%-*s %s", nameWidth, name, text)
		}
	}
}

func (*lines) close() {}

// bars is the display for terminals.
type bars struct {
	progress *mpb.Progress
	all      []*mpb.Bar
}

func (b *bars) add(name string) func(schemas.Event) {
	var status atomic.Value
	status.Store("queued")
	// With a total given here, the bar would stop at the last page, before the task's last event.
	bar := b.progress.AddBar(0,
		mpb.PrependDecorators(decor.Name(fmt.Sprintf("%-*s", nameWidth, name)), decor.CountersNoUnit("%2d/%d")),
		mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return status.Load().(string) })))
	bar.SetTotal(int64(siteCount), false)
	b.all = append(b.all, bar)
	return func(e schemas.Event) {
		if done, ok := pagesDone(e); ok {
			bar.SetCurrent(done)
		}
		if text := narrate(e); text != "" {
			status.Store(text)
		}
		if e.Type == schemas.EventRetrying || e.Type == schemas.EventWarning {
			say(b.progress, "%-*s after page %d: %s", nameWidth, name, bar.Current(), narrate(e)) // stays above the bars
		}
	}
}

func (b *bars) close() {
	for _, bar := range b.all {
		bar.Abort(false)
	}
	b.progress.Wait()
}

// say prints a line. The verdict is an error, so a closed pipe changes nothing.
func say(out io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintf(out, format+"\n", args...)
}
