package schemas

import (
	"cmp"
	"strings"
)

func (d *decoder) task(source *node) Task {
	var t Task
	d.lines[""] = source.line
	if source.kind != mapping {
		d.fail(field{node: source}, `a task is a map of fields such as "image: python:3.13-slim", and this is %v`, source.kind)
	}
	d.record(field{node: source}, d.taskFields(&t))
	if d.err == nil {
		d.report(t.Validate())
	}
	return t
}

func (d *decoder) taskFields(t *Task) setters {
	return setters{
		"id":         func(f field) { t.ID = nonZero(d, f, d.text) },
		"image":      func(f field) { t.Image = strings.TrimSpace(d.text(f)) },
		"command":    func(f field) { t.Command = d.command(f) },
		"entrypoint": func(f field) { t.Entrypoint = d.entrypoint(f) },
		"workdir":    func(f field) { t.Workdir = d.text(f) },
		"user":       func(f field) { t.User = d.text(f) },
		"env":        func(f field) { t.Env = d.pairs(f, d.missingVariable) },
		"files":      func(f field) { t.Files = d.files(f) },
		"input":      func(f field) { t.Input = d.input(f) },
		"secrets":    func(f field) { t.Secrets = d.texts(f) },

		"vcpus":      func(f field) { t.VCPUs = nonZero(d, f, d.integer) },
		"disk":       func(f field) { t.Disk = nonZero(d, f, d.size) },
		"memory":     func(f field) { t.Memory = nonZero(d, f, d.size) },
		"max_memory": func(f field) { t.MaxMemory = nonZero(d, f, d.size) },
		"on_oom":     func(f field) { t.OnOOM = d.oomPolicy(f) },

		"timeout":           func(f field) { t.Timeout = nonZero(d, f, d.duration) },
		"stall_timeout":     func(f field) { t.StallTimeout = d.durationOrOff(f) },
		"stop_grace_period": func(f field) { t.StopGracePeriod = new(d.duration(f)) },
		"retries":           func(f field) { t.Retries = new(d.integer(f)) },
		"retry_on_exit":     func(f field) { t.RetryOnExit = d.exitCodes(f) },

		"persist":          func(f field) { t.Persist = d.persist(f) },
		"checkpoint_every": func(f field) { t.CheckpointEvery = d.durationOrOff(f) },
		"network":          func(f field) { t.Network = d.network(f) },

		"owner": func(f field) { t.Owner = d.text(f) },
		"tags":  func(f field) { t.Tags = d.pairs(f, func(field) {}) },
		"queue": func(f field) { t.Queue = d.text(f) },
	}
}

// overrides decodes and checks the fields of a retry as those of a task.
func (d *decoder) overrides(source *node) Overrides {
	var t Task
	fields := d.taskFields(&t)
	for name := range fields {
		switch name {
		case "memory", "max_memory", "timeout", "env", "image":
		default:
			fields[name] = func(f field) { d.fail(f, "a retry can change only memory, max_memory, timeout, env and image") }
		}
	}
	if source.kind != mapping {
		d.fail(field{node: source}, `a retry's changes are a map such as {"memory": "1GiB"}, and this is %v`, source.kind)
	}
	d.record(field{node: source}, fields)
	o := Overrides{Memory: t.Memory, MaxMemory: t.MaxMemory, Timeout: t.Timeout, Env: t.Env, Image: t.Image}

	// Stand-ins for what the task itself supplies.
	t.Image, t.Memory = cmp.Or(t.Image, "unchanged"), cmp.Or(t.Memory, minMemory)
	d.report(t.Validate())
	return o
}
