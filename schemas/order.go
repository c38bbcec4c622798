package schemas

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
)

const (
	maxPriority, maxConcurrency = 1000, 1_000_000
	maxConcurrencyKey           = 256
	// MaxNeeds is how many tasks one may come after, or wait for in one call.
	MaxNeeds = 1000
)

// Concurrency limits how many of an owner's tasks with one key are under way at
// once. A task counts from when it may first start until it ends.
type Concurrency struct {
	Key   string `json:"key" doc:"Any text, such as a customer's id."`
	Limit int    `json:"limit,omitempty" doc:"Default: 1."`
}

// Needs returns, sorted and once each, the tasks that must succeed before t starts.
func (t Task) Needs() []string { return sortedOnce(slices.Concat(t.After, t.VM().Sources())) }

// Sources returns, sorted and once each, the tasks that v takes files from.
func (v VMSpec) Sources() (ids []string) {
	for _, file := range v.Files {
		if file.Task != "" {
			ids = append(ids, file.Task)
		}
	}
	return sortedOnce(ids)
}

func sortedOnce(texts []string) []string {
	slices.Sort(texts)
	return slices.Compact(texts)
}

func (t Task) checkOrder() error {
	for i, id := range t.After {
		if !ValidID(id) {
			return invalid(element("after", i), "%s is not a task's id; %s", quote(id), nameRule)
		}
	}
	switch needs, c := t.Needs(), t.Concurrency; {
	case len(needs) > MaxNeeds:
		return invalid("after", "names %d tasks, with those under files, and the limit is %d", len(needs), MaxNeeds)
	case slices.Contains(needs, t.ID):
		return errCycle([]string{t.ID, t.ID})
	case c.Key == "" && c.Limit != 0, strings.ContainsFunc(c.Key, unicode.IsControl):
		return invalid("concurrency.key", "must be one line of text, which the tasks that share the limit all give")
	case !t.StartAt.IsZero() && (t.StartAt.Year() < 1970 || t.StartAt.Year() > 2200):
		return invalid("start_at", "must be in a year from 1970 to 2200")
	}
	return cmp.Or(
		checkRange("priority", t.Priority, -maxPriority, maxPriority),
		checkRange("concurrency.limit", t.Concurrency.Limit, 1, maxConcurrency),
		checkText("concurrency.key", t.Concurrency.Key, maxConcurrencyKey),
	)
}

func errCycle(ids []string) error {
	const shown = 8
	if len(ids) > shown {
		ids = append(ids[:shown-2:shown-2], "...", ids[0])
	}
	return invalid("after", "makes a cycle, in which no task could start: %s", strings.Join(ids, " after "))
}

// inOrder moves each task behind those that it needs, and otherwise keeps their order.
func inOrder(tasks []Task) ([]Task, error) {
	var (
		byID    = map[string]int{}
		ordered = make([]Task, 0, len(tasks))
		begun   = make([]bool, len(tasks))
		placed  = make([]bool, len(tasks))
		path    []string
		place   func(i int) error
	)
	place = func(i int) error {
		if placed[i] {
			return nil
		}
		if path = append(path, tasks[i].ID); begun[i] {
			return errCycle(path[slices.Index(path, tasks[i].ID):])
		}
		begun[i] = true
		for _, id := range tasks[i].Needs() {
			if need, listed := byID[id]; listed {
				if err := place(need); err != nil {
					return err
				}
			}
		}
		ordered, placed[i], path = append(ordered, tasks[i]), true, path[:len(path)-1]
		return nil
	}
	for i, t := range tasks {
		byID[t.ID] = i
	}
	for i := range tasks {
		if err := place(i); err != nil {
			return nil, err
		}
	}
	return ordered, nil
}
