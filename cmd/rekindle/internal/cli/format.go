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
		text := fmt.Sprintf("attempt %d started on %s with %s", e.Attempt, e.Runner, size(e.MemoryBytes))
		if e.Checkpoint > 0 {
			text += fmt.Sprintf(", from checkpoint %d", e.Checkpoint)
		} else if e.Attempt > 1 {
			text += ", from the beginning"
		}
		return text
	case schemas.EventProgress:
		p := progressOf(e)
		return join(" ", "progress", fraction(&p), p.Message)
	case schemas.EventCheckpoint:
		return fmt.Sprintf("checkpoint %d", e.Checkpoint)
	case schemas.EventRetrying:
		if e.Outcome != "" {
			return join(": ", fmt.Sprintf("retrying after attempt %d (%s)", e.Attempt, e.Outcome), e.Message)
		}
	}
	return join(": ", string(e.Type), e.Message)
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
	if bytes >= int64(schemas.GiB) {
		value, unit = float64(bytes)/float64(schemas.GiB), "GiB"
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + " " + unit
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
