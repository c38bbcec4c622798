package cli

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// describe puts an event in words.
func describe(e schemas.Event) string {
	switch e.Type {
	case schemas.EventStarted:
		return describeStart(e)
	case schemas.EventProgress:
		p := progressOf(e)
		return join(" ", "progress", fraction(&p), p.Message)
	case schemas.EventCheckpoint:
		return fmt.Sprintf("checkpoint %d", e.Checkpoint)
	case schemas.EventSnapshot:
		return fmt.Sprintf("snapshot %d", e.Snapshot)
	case schemas.EventWaiting, schemas.EventCancelling:
		return e.Message
	case schemas.EventGrew:
		return "memory grew to " + size(e.MemoryBytes)
	case schemas.EventRetrying:
		if e.Outcome == schemas.OutcomeDrained || e.Outcome == schemas.OutcomeSuspended { // nothing has failed
			return join(": ", fmt.Sprintf("attempt %d was %s", e.Attempt, e.Outcome), e.Message)
		}
		if e.Outcome != "" {
			return join(": ", fmt.Sprintf("retrying after attempt %d (%s)", e.Attempt, e.Outcome), e.Message)
		}
	}
	return join(": ", string(e.Type), e.Message)
}

func describeStart(e schemas.Event) string {
	verb, from := "started", ""
	switch {
	case e.Snapshot > 0:
		verb, from = "continues", fmt.Sprintf("from snapshot %d", e.Snapshot)
	case e.Checkpoint > 0:
		from = fmt.Sprintf("from checkpoint %d", e.Checkpoint)
	case e.Attempt > 1:
		from = "from the beginning"
	}
	return join(", ", fmt.Sprintf("attempt %d %s on %s with %s", e.Attempt, verb, e.Runner, size(e.MemoryBytes)), from)
}

func progressOf(e schemas.Event) schemas.Progress {
	p := schemas.Progress{Message: e.Message}
	if e.Done != nil {
		p.Done = *e.Done
	}
	if e.Total != nil {
		p.Total = *e.Total
	}
	return p
}

func fraction(p *schemas.Progress) string {
	switch {
	case p == nil:
		return ""
	case p.Total <= 0:
		return strconv.FormatInt(p.Done, 10)
	}
	return fmt.Sprintf("%d/%d", p.Done, p.Total)
}

// join leaves out the empty parts.
func join(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return part == "" }), separator)
}

// size rounds, where [schemas.Size] is exact.
func size(bytes int64) string {
	value, unit := float64(bytes)/float64(schemas.MiB), "MiB"
	switch {
	case bytes >= int64(schemas.GiB):
		value, unit = float64(bytes)/float64(schemas.GiB), "GiB"
	case bytes > 0 && bytes < int64(schemas.MiB):
		value, unit = max(float64(bytes)/float64(schemas.KiB), 0.1), "KiB"
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + " " + unit
}

// memoryRange is a first grant, with its ceiling if it can grow.
func memoryRange(first, ceiling schemas.Size) string {
	if ceiling <= first {
		return size(int64(first))
	}
	return size(int64(first)) + " to " + size(int64(ceiling))
}

func ago(t time.Time) string {
	const day = 24 * time.Hour
	switch d := max(time.Since(t), 0); {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds ago", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm ago", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh ago", d/time.Hour)
	default:
		return fmt.Sprintf("%dd ago", d/day)
	}
}

func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return fmt.Sprintf("%s (%s)", t.Local().Format(time.DateTime), ago(t))
}

func exitCode(code *int) string {
	if code == nil {
		return ""
	}
	return strconv.Itoa(*code)
}

// shortImage keeps the end of a long path or name, which tells images apart, and the start of a digest.
func shortImage(image string) string {
	const width = 32
	if name := []rune(image); len(name) > width && !strings.Contains(image, "sha256:") {
		return "…" + string(name[len(name)-width+1:])
	}
	return shorten(image, width)
}

func pairs(m map[string]string) string {
	var list []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		list = append(list, key+"="+m[key])
	}
	return strings.Join(list, ", ")
}

// commandLine quotes the words whose bounds would be unclear.
func commandLine(words []string) string {
	words = slices.Clone(words)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, " \t\n\"'") {
			words[i] = strconv.Quote(word)
		}
	}
	return strings.Join(words, " ")
}

// describeEnd says how a task ended.
func describeEnd(status schemas.Status) string {
	text := fmt.Sprintf("task %s %s", status.ID, status.State)
	if status.Message == string(status.State) {
		return text
	}
	return join(": ", text, status.Message)
}
