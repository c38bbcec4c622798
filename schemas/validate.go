package schemas

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// Limits in bytes. Larger data goes in files.
const (
	MaxTaskBytes   = 512 << 10 // a task, as compact JSON
	MaxStateBytes  = 512 << 10 // a checkpoint's state
	MaxResultBytes = 512 << 10 // a task's result
)

const (
	minMemory, maxMemory = 16 * MiB, 16 * TiB
	minDisk, maxDisk     = 16 * MiB, TiB
	minPeriod, maxPeriod = Duration(time.Millisecond), Duration(365 * day)
	minCheckpointEvery   = Duration(100 * time.Millisecond)
	maxVCPUs             = 32
	maxRetries           = 10000
)

// Validate returns a [*FieldError] for the first thing wrong with t.
func (t Task) Validate() error {
	_, networkErr := t.Network.Rules()
	return cmp.Or(
		checkName("id", t.ID),
		checkImage(t.Image),
		t.checkProcess(),
		t.checkFiles(),
		checkInput(t.Input),
		t.checkResources(),
		t.checkSupervision(),
		t.Persist.check(),
		networkErr,
		checkName("owner", t.Owner),
		checkTags(t.Tags),
		checkName("queue", t.Queue),
		t.checkSize(),
	)
}

// ValidateSubmitted is Validate for a server, which cannot read what lies on
// the submitter's machine.
func (t Task) ValidateSubmitted() error {
	if err := t.Validate(); err != nil {
		return err
	}
	if strings.HasPrefix(t.Image, "docker-daemon:") {
		return invalid("image", "only the CLI and clients can read a docker-daemon: image; submit with one, or push the image to a registry")
	}
	for _, name := range sortedKeys(t.Files) {
		if t.Files[name].From != "" {
			return invalid(child("files", name), "only the CLI and clients can read {from: PATH}; give the text, or upload to /v1/blobs and give {blob: DIGEST}")
		}
	}
	return nil
}

func (t Task) checkResources() error {
	err := cmp.Or(
		checkRange("vcpus", t.VCPUs, 1, maxVCPUs),
		checkRange("disk", t.Disk, minDisk, maxDisk),
		checkRange("memory", t.Memory, minMemory, maxMemory),
		checkRange("max_memory", t.MaxMemory, minMemory, maxMemory),
	)
	switch filled := t.WithDefaults(); {
	case err != nil:
		return err
	case filled.MaxMemory < filled.Memory:
		return invalid("max_memory", "%v is less than memory, which is %v; raise it or lower memory", filled.MaxMemory, filled.Memory)
	case filled.OnOOM != OOMTask && filled.OnOOM != OOMProcess:
		return invalid("on_oom", `%s is neither "task" nor "process"`, quote(string(t.OnOOM)))
	}
	return nil
}

func (t Task) checkSupervision() error {
	for i, code := range t.RetryOnExit.Codes {
		if code < 1 || code > 255 {
			return invalid(element("retry_on_exit", i), "must be from 1 to 255, not %d", code)
		}
	}
	t = t.WithDefaults()
	return cmp.Or(
		checkRange("timeout", t.Timeout, minPeriod, maxPeriod),
		checkRange("stall_timeout", t.StallTimeout, minPeriod, maxPeriod),
		checkRange("stop_grace_period", *t.StopGracePeriod, 0, Duration(day)),
		checkRange("retries", *t.Retries, 0, maxRetries),
		checkRange("checkpoint_every", t.CheckpointEvery, minCheckpointEvery, maxPeriod),
	)
}

// checkSize measures the fields that can grow. The rest are small, and leaving
// them out keeps a valid task valid once a server has filled them in.
func (t Task) checkSize() error {
	data, err := marshal(Task{
		Image: t.Image, Command: t.Command, Entrypoint: t.Entrypoint, Workdir: t.Workdir, User: t.User,
		Env: t.Env, Files: t.Files, Input: t.Input, Secrets: t.Secrets,
		RetryOnExit: t.RetryOnExit, Persist: t.Persist, Network: t.Network, Tags: t.Tags,
	})
	if err != nil {
		return invalid("", "encode task: %v", err)
	}
	if len(data) > MaxTaskBytes {
		return invalid("", tooLarge)
	}
	return nil
}

const tooLarge = "the task is too large: the limit is 512 KiB; put large data in files, as {from: PATH} or {blob: DIGEST}"

func checkInput(input json.RawMessage) error {
	switch {
	case len(input) == 0:
		return nil
	case !utf8.Valid(input) || !json.Valid(input):
		return invalid("input", "is not valid JSON")
	}
	return nil
}

// checkRange lets zero pass, since it stands for the default.
func checkRange[T ~int | ~int64](field string, value, low, high T) error {
	if value != 0 && (value < low || value > high) {
		return invalid(field, "must be from %v to %v, not %v", low, high, value)
	}
	return nil
}

func checkName(field, name string) error {
	if name != "" && !ValidName(name) {
		return invalid(field, "%s is not allowed; %s", quote(name), nameRule)
	}
	return nil
}

// sortedKeys makes the first fault found the same one every time.
func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
