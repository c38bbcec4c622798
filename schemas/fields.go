package schemas

import (
	"math"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
)

// These give the fields of each spec to the [decoder].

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

func (d *decoder) concurrency(f field) (c Concurrency) {
	if d.expect(f, mapping, "a map such as {key: customer-42, limit: 2}") {
		d.record(f, setters{
			"key":   func(f field) { c.Key = d.text(f) },
			"limit": func(f field) { c.Limit = nonZero(d, f, d.integer) },
		})
	}
	return c
}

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
		fixed[name] = func(f field) {
			d.fail(f, "a retry can change only image, command, env, queue, memory, max_memory, disk, timeout and stall_timeout")
		}
	}
	d.record(field{node: source}, fixed.with(setters{
		"memory":     func(f field) { o.Memory = nonZero(d, f, d.size) },
		"max_memory": func(f field) { o.MaxMemory = nonZero(d, f, d.size) },
		"timeout":    func(f field) { o.Timeout = nonZero(d, f, d.duration) },
		"env":        func(f field) { o.Env = d.env(f) },
		"image":      func(f field) { o.Image = d.image(f) },

		"command":       func(f field) { o.Command = d.command(f) },
		"queue":         func(f field) { o.Queue = d.text(f) },
		"disk":          func(f field) { o.Disk = nonZero(d, f, d.size) },
		"stall_timeout": func(f field) { o.StallTimeout = nonZero(d, f, d.duration) },
	}))
	d.report(o.check())
	return o
}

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
