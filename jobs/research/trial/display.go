package trial

import (
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/rekindle-vm/rekindle/schemas"
)

const nameWidth = 9

// display shows how the tasks get on.
type display interface {
	add(name string) row
	close()
}

// row is one task's part of a display. It is for one goroutine.
type row interface {
	advance(pages int64)
	// tell shows something that has happened to the task.
	tell(text string)
}

func newDisplay(out io.Writer) display {
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		return &bars{progress: mpb.New(mpb.WithOutput(out), mpb.WithWidth(siteCount+2))}
	}
	return &lines{out: out}
}

func show(row row, e schemas.Event) {
	if e.Type == schemas.EventProgress {
		row.advance(*e.Done)
	} else if text := narrate(e); text != "" {
		row.tell(text)
	}
}

// narrate puts an event in words, or returns "" for a routine one.
func narrate(e schemas.Event) string {
	switch {
	case e.Type == schemas.EventStarted && e.Snapshot > 0:
		return fmt.Sprintf("continues on %s, from snapshot %d", e.Runner, e.Snapshot)
	case e.Type == schemas.EventStarted && e.Checkpoint > 0:
		return fmt.Sprintf("resumes on %s, from checkpoint %d", e.Runner, e.Checkpoint)
	case e.Type == schemas.EventStarted:
		return fmt.Sprintf("starts on %s with %v", e.Runner, schemas.Size(e.MemoryBytes))
	case e.Type == schemas.EventGrew:
		return fmt.Sprintf("grows to %v", schemas.Size(e.MemoryBytes))
	case e.Type == schemas.EventSnapshot:
		return fmt.Sprintf("snapshot %d is stored", e.Snapshot)
	case e.Type == schemas.EventSucceeded:
		return "succeeded"
	case e.Type == schemas.EventRetrying:
		return e.Message
	case e.Type == schemas.EventWarning, e.Type.Final():
		return fmt.Sprintf("%s: %q", e.Type, e.Message)
	}
	return ""
}

// lines is the display for logs and pipes.
type lines struct {
	mu  sync.Mutex
	out io.Writer
}

func (l *lines) add(name string) row { return &line{lines: l, name: name} }

func (*lines) close() {}

type line struct {
	*lines
	name  string
	pages int64
}

func (l *line) advance(pages int64) { l.pages = pages }

func (l *line) tell(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	sayOf(l.out, l.name, "%2d/%d  %s", l.pages, siteCount, text)
}

// bars is the display for terminals: the same lines, above a bar for each task.
type bars struct {
	progress *mpb.Progress
	all      []*mpb.Bar
}

func (b *bars) add(name string) row {
	// With a total given here, the bar would stop at the last page, before the task's last event.
	added := b.progress.AddBar(0, mpb.PrependDecorators(decor.Name(fmt.Sprintf("%-*s ", nameWidth, name)), decor.CountersNoUnit("%2d/%d ")))
	added.SetTotal(int64(siteCount), false)
	b.all = append(b.all, added)
	return bar{&line{lines: &lines{out: b.progress}, name: name}, added}
}

type bar struct {
	*line
	bar *mpb.Bar
}

func (b bar) advance(pages int64) {
	b.line.advance(pages)
	b.bar.SetCurrent(pages)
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

// sayOf prints a line about one task.
func sayOf(out io.Writer, name, format string, args ...any) {
	say(out, "%-*s %s", nameWidth, name, fmt.Sprintf(format, args...))
}
