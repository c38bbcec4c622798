package cli

import (
	"strings"
	"sync"
	"sync/atomic"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	barWidth = 24
	// barSteps is the length of every bar, since a task may change its total or overshoot it.
	barSteps = 1000
)

// bars is the display for terminals: a live bar for each task, with retries and warnings above.
type bars struct {
	console  *console
	progress *mpb.Progress
	restore  func()
	colour   bool

	mu    sync.Mutex
	tasks map[string]*taskBar
}

type taskBar struct {
	bar   *mpb.Bar
	label atomic.Pointer[label] // read by mpb's goroutines
	// wait stands in for the label's message, until the next event.
	wait atomic.Pointer[string]
}

// label is the text beside a bar.
type label struct {
	state                  schemas.State
	count, memory, message string
}

func newBars(c *console) *bars {
	progress := mpb.New(mpb.WithOutput(c.stdout), mpb.PopCompletedMode())
	return &bars{console: c, progress: progress, restore: c.redirectNotices(progress), colour: useColour(c.stdout), tasks: map[string]*taskBar{}}
}

func (b *bars) show(e schemas.Event) error {
	t, err := b.barOf(e.Task)
	if err != nil {
		return err
	}
	l := *t.label.Load()
	switch e.Type {
	case schemas.EventCheckpoint, schemas.EventSnapshot:
		return nil
	case schemas.EventGrew:
		l.memory = size(e.MemoryBytes)
	case schemas.EventWarning:
		b.console.notify("%s: %s", e.Task, describe(e))
		return nil
	case schemas.EventProgress:
		p := progressOf(e)
		l.count, l.message = fraction(&p), p.Message
		if p.Total > 0 {
			t.bar.SetCurrent(int64(barSteps * min(max(float64(p.Done)/float64(p.Total), 0), 1)))
		}
	case schemas.EventStarted:
		l.state, l.memory, l.message = schemas.StateRunning, size(e.MemoryBytes), describe(e)
	case schemas.EventRetrying:
		b.console.notify("%s: %s", e.Task, describe(e))
		fallthrough
	default:
		l.state, l.message = schemas.State(e.Type), e.Message
	}
	l.message = sanitize(shorten(l.message, maxFieldWidth))
	t.label.Store(&l)
	t.wait.Store(nil)
	return nil
}

func (b *bars) waiting(id, reason string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if t, ok := b.tasks[id]; ok {
		t.wait.Store(new(sanitize(shorten(reason, maxFieldWidth))))
	}
}

func (t *taskBar) message(decor.Statistics) string {
	l := t.label.Load()
	if wait := t.wait.Load(); wait != nil && *wait != "" && !l.state.Final() {
		return "  " + *wait
	}
	return "  " + l.message
}

func (b *bars) barOf(id string) (*taskBar, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if t, ok := b.tasks[id]; ok {
		return t, nil
	}
	t := &taskBar{}
	t.label.Store(&label{state: schemas.StateQueued})
	state := decor.Any(func(decor.Statistics) string { return string(t.label.Load().state) }, decor.WC{W: len("succeeded "), C: decor.DindentRight})
	var err error
	// A bar made without a total does not complete by itself when it fills up.
	t.bar, err = b.progress.Add(0, mpb.NopStyle().Build(),
		mpb.PrependDecorators(
			decor.Name(shorten(id, 32), decor.WCSyncSpaceR),
			decor.Meta(state, func(text string) string { return paintState(b.colour, text) }),
			decor.Any(func(stats decor.Statistics) string { return drawBar(stats.Current, barSteps) }),
			decor.Any(func(decor.Statistics) string { return t.label.Load().count }, decor.WCSyncSpace),
			decor.Any(func(decor.Statistics) string { return t.label.Load().memory }, decor.WCSyncSpace),
		),
		mpb.BarFillerTrim(),
		mpb.AppendDecorators(decor.Any(t.message)))
	if err != nil {
		return nil, err
	}
	t.bar.SetTotal(barSteps, false)
	b.tasks[id] = t
	return t, nil
}

// drawBar draws a bar. It serves as a decorator: mpb gives a filler only the room that
// the decorators leave, so a long message would squeeze it out.
func drawBar(done, total int64) string {
	full := int(min(done, total) * barWidth / total)
	return "[" + strings.Repeat("=", full) + strings.Repeat("-", barWidth-full) + "]"
}

func (b *bars) ended(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t, ok := b.tasks[id]
	if !ok {
		return
	}
	delete(b.tasks, id)
	if t.label.Load().state == schemas.StateSucceeded {
		t.bar.SetTotal(barSteps, true)
	} else {
		t.bar.Abort(false)
	}
}

// close draws the last frame. Every task must have ended.
func (b *bars) close() {
	b.restore()
	b.progress.Wait()
}
