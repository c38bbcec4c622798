package schemas

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// setters holds, for each key that a map may have, what to do with its value.
type setters map[string]func(field)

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
	"path": "from", "source": "from", "src": "from", "digest": "blob",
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
