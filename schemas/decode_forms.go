package schemas

import (
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
)

// This file holds the fields that can be written in more than one way.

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

// missingVariable refuses what Compose would fill in from the caller's shell.
func (d *decoder) missingVariable(f field) {
	d.fail(f, `has no value, and a task inherits no variables; give one ("" for empty), or list the name under secrets`)
}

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
	})
	if file.isText() {
		d.fail(f, "must be the file's text, {from: PATH} or {blob: DIGEST}")
	}
	return file
}

func (d *decoder) oomPolicy(f field) OOMPolicy {
	d.expect(f, scalar, `"task" or "process"`)
	return OOMPolicy(word(f))
}

var (
	yesWords = []string{"true", "yes", "on"}
	noWords  = []string{"false", "no", "off"}
)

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
