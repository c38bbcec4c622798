package mcp

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// shownAttempts is how many of a task's newest attempts a status shows.
	shownAttempts = 5
	// shownTasks is how many tasks a page or a wait lists.
	shownTasks = 50
)

// describeStatus formats the result of a call that returns a status.
func describeStatus(s schemas.Status, err error) (string, error) {
	if err != nil {
		return "", err
	}
	lines := []string{"task: " + s.ID, "state: " + string(s.State)}
	if s.Message != "" {
		lines = append(lines, "message: "+s.Message)
	}
	if s.Advice != nil {
		lines = append(lines, "advice: "+s.Advice.Text)
	}
	if s.Parent != "" {
		lines = append(lines, "parent: "+s.Parent)
	}
	for _, w := range s.WaitsFor {
		lines = append(lines, "waits "+describeWait(w))
	}
	if s.ExitCode != nil {
		lines = append(lines, fmt.Sprintf("exit code: %d", *s.ExitCode))
	}
	if p := s.Progress; p != nil {
		lines = append(lines, fmt.Sprintf("progress: %d of %d %s", p.Done, p.Total, p.Message))
	}
	if s.Checkpoint != nil {
		lines = append(lines, fmt.Sprintf("checkpoints: %d", s.Checkpoint.Seq))
	}
	if s.Snapshot != nil {
		lines = append(lines, fmt.Sprintf("snapshots: %d", s.Snapshot.Seq))
	}
	for _, a := range s.Attempts[max(0, len(s.Attempts)-shownAttempts):] {
		lines = append(lines, describeAttempt(a))
	}
	if n := len(s.Deliveries); n > 0 {
		lines = append(lines, describeDelivery(s.Deliveries[n-1]))
	}
	if s.Result != nil {
		lines = append(lines, "result: "+string(s.Result))
	}
	return clip(strings.Join(lines, "\n"), maxText), nil
}

func describeWait(w schemas.Wait) string {
	if n := len(w.Tasks); n > 1 && n <= shownTasks {
		return "for tasks " + strings.Join(w.Tasks, ", ")
	}
	return w.String()
}

// describeDelivery leaves out the URL, which may hold a token.
func describeDelivery(d schemas.Delivery) string {
	text := "webhook: " + string(d.State)
	if n := len(d.Tries); n > 0 && d.Tries[n-1].Error != "" {
		text += fmt.Sprintf("; try %d: %s", n, d.Tries[n-1].Error)
	}
	return text
}

// describeSchedule leaves out the task's command, variables and webhook, which may hold keys that nothing masks.
func describeSchedule(s schemas.Schedule) string {
	next := "next at " + describeTime(s.NextAt)
	if s.Paused {
		next = "paused"
	}
	text := fmt.Sprintf("%s: %q in %s, %s, overlap %s, image %s, owned by %s", s.ID, s.Cron, s.Timezone, next, s.Overlap, s.Task.Image, s.Owner)
	if s.LastTask != "" {
		text += ", last task " + s.LastTask
	}
	if s.Message != "" {
		text += "; " + s.Message
	}
	return text
}

// describePage joins the lines of a listing, and says how to go on if there is more.
func describePage(lines []string, next, none string) string {
	if next != "" {
		lines = append(lines, "[there are more: list again with cursor "+next+"]")
	}
	return cmp.Or(clip(strings.Join(lines, "\n"), maxText), none)
}

func describeAttempt(a schemas.Attempt) string {
	text := fmt.Sprintf("attempt %d: %s, with %s", a.Number, cmp.Or(a.Outcome, "running"), schemas.Size(a.MemoryBytes))
	if a.Snapshot > 0 {
		text += fmt.Sprintf(", from snapshot %d", a.Snapshot)
	} else if a.ResumedFrom > 0 {
		text += fmt.Sprintf(", from checkpoint %d", a.ResumedFrom)
	}
	if a.Fallback != "" {
		text += "; " + a.Fallback
	}
	return text
}

var wokeWith = map[schemas.Origin]string{
	schemas.FromCheckpoint: "its files, and none of its earlier processes",
	schemas.FromSnapshot:   "its files and processes",
}

// describeSandbox formats the result of a call that returns a sandbox's status.
func describeSandbox(box schemas.Sandbox, err error) (string, error) {
	if err != nil {
		return "", err
	}
	var lines []string
	for _, field := range [][2]string{
		{"sandbox", box.ID},
		{"state", string(box.State)},
		{"message", box.Message},
		{"advice", box.Advice.String()},
		{"forked from", box.ForkedFrom},
		{"last woke with", wokeWith[box.BeganWith]},
		{"saved at", describeTime(box.SavedAt)},
		{"times out at", describeTime(box.TimeoutAt)},
		{"idle timeout", box.Spec.IdleTimeout.String()},
		{"network", describeNetwork(box.Spec.Network)},
		{"public ports", publicPorts(box)},
	} {
		if name, value := field[0], field[1]; value != "" {
			lines = append(lines, name+": "+value)
		}
	}
	return clip(strings.Join(lines, "\n"), maxText), nil
}

func describeTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339)
}

func describeNetwork(n schemas.Network) string {
	if n.None {
		return "none"
	}
	return cmp.Or(strings.Join(n.Allow, ", "), "public")
}

// publicPorts is empty if there are none.
func publicPorts(box schemas.Sandbox) string {
	switch {
	case box.AllPortsPublic:
		return "all"
	case len(box.Spec.PublicPorts) > 0:
		return fmt.Sprint(box.Spec.PublicPorts)
	}
	return ""
}

func describeImage(image schemas.Image) string {
	text := schemas.NamedPrefix + image.Name + ": " + image.Image
	if image.Sandbox != "" {
		text += fmt.Sprintf(", with %s of files from sandbox %s", schemas.Size(image.Bytes), image.Sandbox)
	}
	return text + ", owned by " + image.Owner
}

// describeEntries formats the result of a call that lists a folder.
func describeEntries(entries []client.Entry, err error) (string, error) {
	if err != nil {
		return "", err
	}
	var text strings.Builder
	for i, e := range entries {
		line := describeEntry(e) + "\n"
		if text.Len()+len(line) > maxText {
			return fmt.Sprintf("%s[%d more entries left out]", &text, len(entries)-i), nil
		}
		text.WriteString(line)
	}
	return cmp.Or(text.String(), "[empty folder]"), nil
}

func describeEntry(e client.Entry) string {
	switch e.Type {
	case "folder":
		return e.Name + "/"
	case "link":
		return e.Name + " -> " + e.Target
	case "file":
		return fmt.Sprintf("%s (%d bytes)", e.Name, e.Size)
	}
	return e.Name + " (special)"
}

func describeRun(r schemas.ExecResult) string {
	text := fmt.Sprintf("exit code: %d\n", r.ExitCode)
	if r.TimedOut {
		text += "It timed out and was killed: raise timeout_seconds, or run it in the background.\n"
	}
	if r.OOM {
		text += "It ran out of memory and was killed. The sandbox lives; one with a larger max_memory may be needed.\n"
	}
	if r.Truncated {
		text += "It printed too much to keep: more is left out than is counted below.\n"
	}
	// Each stream has half of the room, and what the other leaves of its half.
	section := func(name, own, other string) string {
		if own == "" {
			return ""
		}
		return name + ":\n" + strings.TrimSuffix(clip(own, maxText-min(len(other), maxText/2)), "\n") + "\n"
	}
	return text + section("stdout", r.Stdout, r.Stderr) + section("stderr", r.Stderr, r.Stdout)
}
