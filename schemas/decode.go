package schemas

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/kballard/go-shellquote"
)

// decoder turns nodes into the values of fields. It keeps the first fault and
// goes on with zero values, so that callers check once, at the end.
type decoder struct {
	lines map[string]int // where each field seen so far was written
	err   error
}

func newDecoder() *decoder { return &decoder{lines: map[string]int{}} }

// field is a node and its path in the document.
type field struct {
	*node
	path string
}

func (d *decoder) fail(f field, format string, args ...any) {
	if d.err == nil {
		d.err = &FieldError{Field: f.path, Line: f.line, Reason: fmt.Sprintf(format, args...)}
	}
}

// report keeps a fault that validation found, with the line of its field, or
// else of the nearest field around it.
func (d *decoder) report(err error) {
	fault, ok := errors.AsType[*FieldError](err)
	if !ok || d.err != nil {
		return
	}
	path := fault.Field
	for path != "" && d.lines[path] == 0 {
		path = path[:max(0, strings.LastIndexAny(path, ".["))]
	}
	fault.Line = d.lines[path]
	d.err = fault
}

// expect reports whether f is of the kind, and fails with what is wanted if not.
func (d *decoder) expect(f field, k kind, want string) bool {
	switch f.kind {
	case k:
		return true
	case scalar:
		d.fail(f, "must be %s, not %s", want, quote(f.text))
	default:
		d.fail(f, "must be %s, but is %v", want, f.kind)
	}
	return false
}

// items yields a list's elements. Any other value counts as a list of itself.
func (d *decoder) items(f field) iter.Seq[field] {
	return func(yield func(field) bool) {
		if f.kind != list {
			yield(f)
			return
		}
		for i, value := range f.values {
			item := field{value, element(f.path, i)}
			d.lines[item.path] = item.line
			if d.err != nil || !yield(item) {
				return
			}
		}
	}
}

// entries yields a mapping's keys and values. A value has its key's line.
func (d *decoder) entries(f field) iter.Seq2[string, field] {
	return func(yield func(string, field) bool) {
		seen := map[string]int{}
		for i, key := range f.keys {
			value := *f.values[i]
			value.line = key.line
			entry := field{&value, child(f.path, key.text)}
			d.once(seen, key.text, entry)
			if d.err != nil || !yield(key.text, entry) {
				return
			}
		}
	}
}

// once notes where key was written, and fails if it was written before.
func (d *decoder) once(seen map[string]int, key string, f field) {
	if line, repeated := seen[key]; repeated {
		d.fail(f, "duplicate key, first given on line %d; keep one", line)
	}
	seen[key], d.lines[f.path] = f.line, f.line
}

// text returns any scalar as it was written: 1.10 stays "1.10", and 007 "007".
func (d *decoder) text(f field) string {
	d.expect(f, scalar, "a text")
	return f.text
}

// word returns a scalar in the form in which keywords are compared.
func word(f field) string { return strings.ToLower(strings.TrimSpace(f.text)) }

func (d *decoder) texts(f field) []string {
	var texts []string
	for item := range d.items(f) {
		if item.kind == mapping && f.kind == list {
			d.fail(item, `must be a text, but is a map; put a value that holds ": " or braces in quotes`)
		}
		texts = append(texts, d.text(item))
	}
	return texts
}

var zeroFraction = regexp.MustCompile(`\.0+$`)

// integer also takes "2" and 2.0, which scripts and spreadsheets write.
func (d *decoder) integer(f field) int {
	if !d.expect(f, scalar, "a whole number") {
		return 0
	}
	n, err := strconv.Atoi(zeroFraction.ReplaceAllString(word(f), ""))
	if errors.Is(err, strconv.ErrRange) {
		d.fail(f, "%s is out of range", quote(f.text))
	} else if err != nil {
		d.fail(f, "must be a whole number, not %s", quote(f.text))
	}
	return n
}

// integers is never nil.
func (d *decoder) integers(f field) []int {
	numbers := []int{}
	for item := range d.items(f) {
		numbers = append(numbers, d.integer(item))
	}
	return numbers
}

func (d *decoder) size(f field) Size {
	d.expect(f, scalar, "a size such as 128MiB")
	size, err := ParseSize(f.text)
	if err != nil {
		d.fail(f, "%v", err)
	}
	return size
}

func (d *decoder) duration(f field) Duration {
	d.expect(f, scalar, "a duration such as 90s")
	duration, err := ParseDuration(f.text)
	if err != nil {
		d.fail(f, "%v", err)
	}
	return duration
}

// nonZero refuses a written zero, which a spec would mistake for "unset".
func nonZero[T comparable](d *decoder, f field, decode func(field) T) T {
	var zero T
	value := decode(f)
	if value == zero {
		d.fail(f, "cannot be %s; leave the field out to get its default", quote(f.text))
	}
	return value
}

// vmFields are the keys that a task and a sandbox both have.
func (d *decoder) vmFields(v *VMSpec) setters {
	return setters{
		"id":      func(f field) { v.ID = nonZero(d, f, d.text) },
		"image":   func(f field) { v.Image = d.image(f) },
		"command": func(f field) { v.Command = d.command(f) },
		"workdir": func(f field) { v.Workdir = d.text(f) },
		"user":    func(f field) { v.User = d.text(f) },
		"env":     func(f field) { v.Env = d.env(f) },
		"files":   func(f field) { v.Files = d.files(f) },
		"secrets": func(f field) { v.Secrets = d.texts(f) },

		"vcpus":   func(f field) { v.VCPUs = nonZero(d, f, d.integer) },
		"disk":    func(f field) { v.Disk = nonZero(d, f, d.size) },
		"memory":  func(f field) { v.Memory = nonZero(d, f, d.size) },
		"persist": func(f field) { v.Persist = d.persist(f) },
		"network": func(f field) { v.Network = d.network(f) },

		"owner": func(f field) { v.Owner = d.text(f) },
		"tags":  func(f field) { v.Tags = d.pairs(f, func(field) {}) },
		"queue": func(f field) { v.Queue = d.text(f) },
	}
}

func (d *decoder) taskFields(t *Task, v *VMSpec) setters {
	return d.vmFields(v).with(setters{
		"entrypoint":        func(f field) { t.Entrypoint = d.entrypoint(f) },
		"input":             func(f field) { v.Input = d.input(f) },
		"max_memory":        func(f field) { t.MaxMemory = nonZero(d, f, d.size) },
		"on_oom":            func(f field) { t.OnOOM = OOMPolicy(d.keyword(f, `"task" or "process"`)) },
		"timeout":           func(f field) { t.Timeout = nonZero(d, f, d.duration) },
		"stall_timeout":     func(f field) { t.StallTimeout = d.durationOrOff(f) },
		"stop_grace_period": func(f field) { v.StopGracePeriod = new(d.duration(f)) },
		"retries":           func(f field) { t.Retries = new(d.integer(f)) },
		"retry_on_exit":     func(f field) { t.RetryOnExit = d.exitCodes(f) },
		"checkpoint_every":  func(f field) { t.CheckpointEvery = d.durationOrOff(f) },
		"snapshot_every":    func(f field) { t.SnapshotEvery = d.interval(f) },
		"priority":          func(f field) { t.Priority = d.integer(f) },
		"start_at":          func(f field) { t.StartAt = d.time(f) },
		"after":             func(f field) { t.After = d.texts(f) },
		"concurrency":       func(f field) { t.Concurrency = d.concurrency(f) },
		"webhook":           func(f field) { t.Webhook = strings.TrimSpace(d.text(f)) },
	})
}

func (d *decoder) time(f field) time.Time {
	t, err := ParseTime(d.text(f))
	if err != nil {
		d.fail(f, "%v", err)
	}
	return t
}

func (d *decoder) concurrency(f field) (c Concurrency) {
	if d.expect(f, mapping, "a map such as {key: customer-42, limit: 2}") {
		d.record(f, setters{
			"key":   func(f field) { c.Key = d.text(f) },
			"limit": func(f field) { c.Limit = nonZero(d, f, d.integer) },
		})
	}
	return c
}

func (d *decoder) interval(f field) Interval { return cmp.Or(Interval(d.durationOrOff(f)), Off) }

func (d *decoder) task(source *node) (t Task) {
	d.lines[""] = source.line
	if source.kind != mapping {
		d.fail(field{node: source}, `a task is a map of fields such as "image: python:3.13-slim", and this is %v`, source.kind)
	}
	var vm VMSpec
	d.record(field{node: source}, d.taskFields(&t, &vm))
	t.SetVM(vm)
	if d.err == nil {
		d.report(t.Validate())
	}
	return t
}

func (d *decoder) sandbox(source field) (s SandboxSpec) {
	var vm VMSpec
	d.record(source, d.vmFields(&vm).with(setters{
		"from_task":        func(f field) { s.FromTask = d.text(f) },
		"start":            func(f field) { s.Start = d.boolean(f) },
		"checkpoint_every": func(f field) { s.CheckpointEvery = d.interval(f) },
		"max_memory":       func(f field) { s.MaxMemory = nonZero(d, f, d.size) },
		"idle_timeout":     func(f field) { s.IdleTimeout = nonZero(d, f, d.duration) },
		"on_idle":          func(f field) { s.OnIdle = IdlePolicy(d.keyword(f, `"sleep" or "delete"`)) },
		"public_ports":     func(f field) { s.PublicPorts = d.integers(f) },
	}))
	s.SetVM(vm)
	d.report(s.Validate())
	return s
}

func (d *decoder) sandboxChange(source field) (c SandboxChange) {
	d.record(source, setters{
		"tags":         func(f field) { c.Tags = d.tagChanges(f) },
		"idle_timeout": func(f field) { c.IdleTimeout = nonZero(d, f, d.duration) },
		"public_ports": func(f field) { c.PublicPorts = d.integers(f) },
		"network":      func(f field) { c.Network = new(d.network(f)) },
	})
	d.report(c.Validate())
	return c
}

func (d *decoder) tagChanges(f field) map[string]*string {
	changes := map[string]*string{}
	if d.expect(f, mapping, "a map, with null for a tag to delete") {
		for key, value := range d.entries(f) {
			if changes[key] = nil; value.kind != null {
				changes[key] = new(d.text(value))
			}
		}
	}
	return changes
}

func (d *decoder) fork(source field) (id string) {
	d.record(source, setters{"id": func(f field) { id = nonZero(d, f, d.text) }})
	d.report(checkName("id", id))
	return id
}

func (d *decoder) imageSpec(source field) (s ImageSpec) {
	d.record(source, setters{
		"image":   func(f field) { s.Image = d.image(f) },
		"sandbox": func(f field) { s.Sandbox = d.text(f) },
	})
	d.report(s.Validate())
	return s
}

func (d *decoder) exec(source field) (e Exec) {
	d.record(source, setters{
		"command":    func(f field) { e.Command = d.command(f) },
		"env":        func(f field) { e.Env = d.env(f) },
		"workdir":    func(f field) { e.Workdir = d.text(f) },
		"user":       func(f field) { e.User = d.text(f) },
		"stdin":      func(f field) { e.Stdin = d.text(f) },
		"timeout":    func(f field) { e.Timeout = nonZero(d, f, d.duration) },
		"open_stdin": func(f field) { e.OpenStdin = d.boolean(f) },
		"terminal":   func(f field) { e.Terminal = d.terminal(f) },
	})
	d.report(e.Validate())
	return e
}

func (d *decoder) overrides(source *node) (o Overrides) {
	if source.kind != mapping {
		d.fail(field{node: source}, `a retry's changes are a map such as {"memory": "1GiB"}, and this is %v`, source.kind)
	}
	// A task's other keys are refused by name, which says more than "unknown key".
	fixed := d.taskFields(nil, nil)
	for name := range fixed {
		fixed[name] = func(f field) { d.fail(f, "a retry can change only memory, max_memory, timeout, env and image") }
	}
	d.record(field{node: source}, fixed.with(setters{
		"memory":     func(f field) { o.Memory = nonZero(d, f, d.size) },
		"max_memory": func(f field) { o.MaxMemory = nonZero(d, f, d.size) },
		"timeout":    func(f field) { o.Timeout = nonZero(d, f, d.duration) },
		"env":        func(f field) { o.Env = d.env(f) },
		"image":      func(f field) { o.Image = d.image(f) },
	}))
	d.report(o.check())
	return o
}

// setters holds, for each key that a map may have, what to do with its value.
type setters map[string]func(field)

// with adds more to s, and returns s.
func (s setters) with(more setters) setters {
	maps.Copy(s, more)
	return s
}

// record decodes a mapping with fixed keys. An empty value leaves its field unset.
func (d *decoder) record(f field, known setters) {
	seen := map[string]int{}
	for key, value := range d.entries(f) {
		if f.path == "" && strings.HasPrefix(strings.ToLower(key), "x-") {
			continue // as in Compose: a place to define YAML anchors
		}
		name := known.lookUp(key)
		if name == "" {
			d.fail(value, "unknown key; %s", known.suggest(key))
			return
		}
		value.path = child(f.path, name)
		d.once(seen, name, value)
		if value.kind != null {
			known[name](value)
		}
	}
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// fold makes max_memory, MAX_MEMORY, maxMemory and max-memory one key.
func fold(key string) string { return separators.Replace(strings.ToLower(key)) }

func (s setters) lookUp(key string) string {
	if s[key] != nil {
		return key
	}
	key = fold(key)
	for name := range s {
		if fold(name) == key {
			return name
		}
	}
	return ""
}

// synonyms are other tools' names for our keys, folded.
var synonyms = map[string]string{
	"args": "command", "cmd": "command", "run": "command", "script": "command",
	"environment": "env", "workingdir": "workdir", "cwd": "workdir", "volumes": "files",
	"cpu": "vcpus", "cpus": "vcpus", "mem": "memory", "memlimit": "memory", "ram": "memory",
	"name": "id", "taskid": "id", "labels": "tags", "networkmode": "network", "maxretries": "retries",
	"depends": "after", "dependson": "after", "needs": "after",
	"source": "from", "src": "from", "digest": "blob",
}

// suggest names the known key nearest to key, or all of them if none is near.
func (s setters) suggest(key string) string {
	const longest = 64 // bounds the cost of comparing
	key = fold(fmt.Sprintf("%.*s", longest, key))
	names := sortedKeys(s)
	nearest, distance := "", 2*longest
	for _, name := range names {
		d := levenshtein.ComputeDistance(key, fold(name))
		if synonyms[key] == name {
			d = 0
		}
		if d < distance {
			nearest, distance = name, d
		}
	}
	if distance > max(2, len(key)/3) {
		return fmt.Sprintf("the nearest is %q, and the known ones are %s", nearest, strings.Join(names, ", "))
	}
	return fmt.Sprintf("did you mean %q?", nearest)
}

// The fields below can be written in more than one way.

// command runs a string under the shell. As in Compose, an empty string or
// list clears the image's command, so the result is never nil.
func (d *decoder) command(f field) []string {
	switch {
	case f.kind != scalar:
		return append([]string{}, d.texts(f)...)
	case word(f) == "":
		return []string{}
	}
	return []string{"/bin/sh", "-c", f.text}
}

// entrypoint splits a string into words with no shell, as Compose does.
func (d *decoder) entrypoint(f field) []string {
	if f.kind != scalar {
		return d.command(f)
	}
	words, err := shellquote.Split(f.text)
	if err != nil {
		d.fail(f, "cannot be split into words: %s", strings.ToLower(err.Error()))
	}
	return append([]string{}, words...)
}

// pairs reads a map or a list of NAME=VALUE. It calls bare for a name with no value.
func (d *decoder) pairs(f field, bare func(field)) map[string]string {
	pairs := map[string]string{}
	switch f.kind {
	case mapping:
		for name, value := range d.entries(f) {
			if value.kind == null {
				bare(value)
				pairs[name] = ""
			} else {
				pairs[name] = d.text(value)
			}
		}
	case list:
		seen := map[string]int{}
		for item := range d.items(f) {
			d.expect(item, scalar, "NAME=VALUE")
			name, value, hasValue := strings.Cut(item.text, "=")
			item.path = child(f.path, name)
			if d.once(seen, name, item); !hasValue {
				bare(item)
			}
			pairs[name] = value
		}
	default:
		d.fail(f, "must be a map, or a list of NAME=VALUE")
	}
	if len(pairs) == 0 {
		return nil
	}
	return pairs
}

// env refuses a name with no value, which Compose would fill in from the caller's shell.
func (d *decoder) env(f field) map[string]string {
	return d.pairs(f, func(f field) {
		d.fail(f, `has no value, and a task inherits no variables; give one ("" for empty), or list the name under secrets`)
	})
}

func (d *decoder) image(f field) string { return strings.TrimSpace(d.text(f)) }

func (d *decoder) files(f field) map[string]File {
	if !d.expect(f, mapping, "a map such as {crawl.py: {from: ./crawl.py}}") || len(f.keys) == 0 {
		return nil
	}
	files := map[string]File{}
	for name, value := range d.entries(f) {
		files[name] = d.file(value)
	}
	return files
}

func (d *decoder) file(f field) (file File) {
	switch f.kind {
	case null:
		return File{}
	case scalar:
		return File{Text: f.text}
	}
	d.record(f, setters{
		"blob": func(f field) { file.Blob = d.text(f) },
		"from": func(f field) { file.From = d.text(f) },
		"task": func(f field) { file.Task = d.text(f) },
		"path": func(f field) { file.Path = d.text(f) },
	})
	if file.isText() {
		d.fail(f, "must be the file's text, {from: PATH}, {blob: DIGEST} or {task: ID, path: PATH}")
	}
	return file
}

// keyword reads one of a few words, which want lists. Validation checks which it is.
func (d *decoder) keyword(f field, want string) string {
	d.expect(f, scalar, want)
	return word(f)
}

var (
	yesWords = []string{"true", "yes", "on"}
	noWords  = []string{"false", "no", "off"}
)

func (d *decoder) boolean(f field) bool {
	yes := slices.Contains(yesWords, word(f))
	if d.expect(f, scalar, "true or false") && !yes && !slices.Contains(noWords, word(f)) {
		d.fail(f, "must be true or false, not %s", quote(f.text))
	}
	return yes
}

// terminal also takes true, for the size that terminals have by tradition.
func (d *decoder) terminal(f field) *Terminal {
	t := &Terminal{Rows: 24, Cols: 80}
	if f.kind == scalar {
		if !d.boolean(f) {
			return nil
		}
		return t
	}
	side := func(length *uint16) func(field) {
		return func(f field) {
			switch n := d.integer(f); {
			case n < 0 || n > math.MaxUint16:
				d.fail(f, "must be from 1 to %d, not %d", math.MaxUint16, n)
			case n > 0: // a terminal that does not know its size reports 0
				*length = uint16(n)
			}
		}
	}
	if d.expect(f, mapping, "true, or a size such as {rows: 24, cols: 80}") {
		d.record(f, setters{"rows": side(&t.Rows), "cols": side(&t.Cols)})
	}
	return t
}

func (d *decoder) durationOrOff(f field) Duration {
	if slices.Contains(noWords, word(f)) {
		return 0
	}
	return d.duration(f)
}

func (d *decoder) exitCodes(f field) (e ExitCodes) {
	switch {
	case slices.Contains(yesWords, word(f)):
		e.Any = true
	case slices.Contains(noWords, word(f)):
	case f.kind == list:
		for item := range d.items(f) {
			e.Codes = append(e.Codes, d.integer(item))
		}
	default: // a lone 1 could mean true, or that exit code
		d.expect(f, list, "true, false or a list of exit codes such as [1, 75]")
	}
	return e
}

func (d *decoder) persist(f field) Persist {
	if word(f) == "all" {
		return Persist{}
	}
	folders := d.texts(f)
	if len(folders) == 0 || f.kind == scalar && !strings.HasPrefix(f.text, "/") {
		d.fail(f, `must be "all" or a list of absolute folders, such as [/workspace]`)
	}
	return Persist{Folders: folders}
}

func (d *decoder) network(f field) (n Network) {
	allow := func(f field) {
		n.Allow = d.texts(f)
		n.None = len(n.Allow) == 0
	}
	switch {
	case word(f) == "public":
		return Network{}
	case word(f) == "none":
		return Network{None: true}
	case f.kind == list:
		allow(f)
	case f.kind == mapping:
		d.record(f, setters{"allow": allow})
	}
	if !n.None && n.Allow == nil {
		d.fail(f, `must be "public", "none" or {allow: [...]}`)
	}
	return n
}

// input writes a value as compact JSON, with its keys in order and its numbers whole.
func (d *decoder) input(f field) json.RawMessage {
	var buf bytes.Buffer
	d.writeJSON(&buf, f.node, f.path)
	return buf.Bytes()
}

// writeJSON does without entries and items, whose paths and lines would cost
// far more than a large input itself.
func (d *decoder) writeJSON(buf *bytes.Buffer, n *node, path string) {
	brackets := "[]"
	switch n.kind {
	case null, scalar:
		if n.literal == "" {
			d.fail(field{n, path}, "JSON has no number %s; put it in quotes", n.text)
		}
		buf.WriteString(n.literal)
		return
	case mapping:
		brackets = "{}"
	}
	buf.WriteByte(brackets[0])
	seen := map[string]int{}
	for i, value := range n.values {
		if i > 0 {
			buf.WriteByte(',')
		}
		if n.kind == mapping {
			key := n.keys[i]
			if line, repeated := seen[key.text]; repeated {
				d.fail(field{key, path}, "duplicate key %s, first given on line %d; keep one", quote(key.text), line)
			}
			seen[key.text] = key.line
			buf.WriteString(key.literal + ":")
		}
		d.writeJSON(buf, value, path)
	}
	buf.WriteByte(brackets[1])
}
