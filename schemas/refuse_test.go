package schemas_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/schemas"
)

func wantRefusal(t *testing.T, text, want string) {
	t.Helper()
	_, err := schemas.ParseTasks([]byte(text))
	if _, ok := errors.AsType[*schemas.FieldError](err); !ok || !strings.Contains(err.Error(), want) {
		t.Errorf("%.100q\n got %.300v\nwant %s", text, err, want)
	}
}

func TestRefusalsNameLineFieldAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"memory: 128":               `line 2: memory: "128" has no unit`,
		"memory: 1,5GB":             `line 2: memory: "1,5GB" has a comma`,
		"memory: -1GiB":             `line 2: memory: "-1GiB" is negative`,
		"memory: 0":                 `line 2: memory: cannot be "0"`,
		"memory: 1MiB":              "line 2: memory: must be from 16 MiB to 16 TiB, not 1 MiB",
		"memory: [1g]":              "line 2: memory: must be a size such as 128MiB, but is a list",
		"max_memory: 256m":          "line 2: max_memory: 256 MiB is less than memory, which is 512 MiB",
		"disk: 99999999999t":        "line 2: disk: \"99999999999t\" is too large",
		"timeout: 60":               `line 2: timeout: "60" has no unit`,
		"timeout: 0s":               `line 2: timeout: cannot be "0s"`,
		"checkpoint_every: 1ms":     "line 2: checkpoint_every: must be from 100ms",
		"snapshot_every: 1ms":       "line 2: snapshot_every: must be from 100ms",
		"snapshot_every: 60":        `line 2: snapshot_every: "60" has no unit`,
		"snapshot_every: -1m":       `line 2: snapshot_every: "-1m"`,
		"snapshot_every: true":      `line 2: snapshot_every: "true"`,
		"vcpus: 0":                  `line 2: vcpus: cannot be "0"`,
		"vcpus: 33":                 "line 2: vcpus: must be from 1 to 32, not 33",
		"vcpus: 0.5":                `line 2: vcpus: must be a whole number, not "0.5"`,
		"retries: -1":               "line 2: retries: must be from 0 to",
		"retry_on_exit: 1":          "line 2: retry_on_exit: must be true, false or a list",
		"retry_on_exit:\n- 1\n- 0":  "line 4: retry_on_exit[1]: must be from 1 to 255",
		"on_oom: kill":              `line 2: on_oom: "kill" is neither`,
		"memroy: 1g":                `line 2: memroy: unknown key; did you mean "memory"?`,
		"environment: {}":           `line 2: environment: unknown key; did you mean "env"?`,
		"privileged: true":          "and the known ones are after, checkpoint_every, command",
		`"\e[2J": 1`:                `line 2: "\x1b[2J": unknown key`,
		"network: {alow: [a]}":      `line 2: network.alow: unknown key; did you mean "allow"?`,
		"image: j":                  "line 2: image: duplicate key, first given on line 1",
		"IMAGE: j":                  "line 2: image: duplicate key, first given on line 1",
		"env:\n  A: 1\n  A: 2":      "line 4: env.A: duplicate key, first given on line 3",
		"env: [A=1, A=2]":           "line 2: env.A: duplicate key",
		"env: [HOME]":               "line 2: env.HOME: has no value",
		"env:\n  HOME:":             "line 3: env.HOME: has no value",
		"env: {A: [1]}":             "line 2: env.A: must be a text, but is a list",
		"env: [A B=1]":              "line 2: env.A B: a variable needs a name",
		`env: {A: "\0"}`:            "line 2: env.A: holds a NUL byte",
		"env: [REKINDLE_ATTEMPT=9]": "line 2: env.REKINDLE_ATTEMPT: REKINDLE_ATTEMPT is set by Rekindle",
		"secrets: [../key]":         "line 2: secrets[0]: must be a secret's name",
		"secrets: K\nenv: [K=1]":    "line 2: secrets[0]: K is also set under env",
		"command: [echo, a: b]":     "line 2: command[1]: must be a text, but is a map; put",
		"entrypoint: sh -c 'a":      "line 2: entrypoint: cannot be split into words",
		"user: 'a:b:c'":             `line 2: user: "a:b:c" is not NAME`,
		"workdir: src":              `line 2: workdir: "src" is not an absolute path`,
		"id: a.b":                   `line 2: id: "a.b" is not allowed`,
		"id: ''":                    `line 2: id: cannot be ""`,
		"queue: '>'":                `line 2: queue: ">" is not allowed`,
		"owner: ../x":               `line 2: owner: "../x" is not allowed`,
		"tags: {a=b: c}":            "line 2: tags.a=b: a tag needs a name",
		`tags: {a: "\n"}`:           "line 2: tags.a: holds a line break",
		"files: [a.py]":             "line 2: files: must be a map",
		"files: {../a: x}":          `line 2: files.../a: the path holds ".."`,
		"files: {a: x, ./a: y}":     `line 2: files.a: is the same file as "./a"`,
		"files: {a: x, a/b: y}":     `line 2: files.a/b: lies under "a"`,
		"files: {a/: x}":            "line 2: files.a/: names a folder",
		"files: {/proc/x: x}":       "line 2: files./proc/x: /proc belongs to",
		"files: {a: {}}":            "line 2: files.a: must be the file's text",
		"files: {a: {blob: abc}}":   `line 2: files.a: "abc" is not a digest`,
		"persist: []":               `line 2: persist: must be "all" or a list`,
		"persist: [data]":           `line 2: persist[0]: "data" is not an absolute path`,
		"persist: [//tmp/./x]":      "line 2: persist[0]: nothing under /tmp is ever saved",
		"network: host":             `line 2: network: must be "public", "none" or`,
		"network: {allow: }":        `line 2: network: must be "public", "none" or`,
		"network: [https://a.org]":  `line 2: network.allow[0]: "https://a.org" is a URL`,
		"input:\n  a: 1\n  a: 2":    `line 4: input: duplicate key "a"`,
		"input: [.inf]":             "line 2: input: JSON has no number .inf",
		"input: !Ref x":             `line 2: the YAML tag "!Ref" is not supported`,
		"input: {{ name }}":         "line 2: a key cannot be a map",
		"input: &a [*a]":            `line 2: the alias "*a" refers to a value that holds it`,
		"command: echo a: b":        `put a value that holds ": " in quotes`,
		"network: [*.a.org]":        "put a value that starts with * or & in quotes",
		"env:\n\tA: 1":              "indent with spaces",
		"user: caf\xe9":             "line 2: the text is not UTF-8",
		"user: a\x00":               "line 2: a NUL byte",
	} {
		wantRefusal(t, "image: i\n"+text, want)
	}
}

func TestRefusalsOfWholeFiles(t *testing.T) {
	for text, want := range map[string]string{
		"":                                      "no task found",
		"# nothing\n":                           "no task found",
		"[]":                                    "no task found",
		`{"image": "a", "input": [NaN]}`:        "line 1: not valid JSON: it has no NaN",
		"{\n// why\n\"image\": \"a\"}":          "line 2: not valid JSON: it has no comments",
		"// why\n{}":                            "line 1: JSON has no comments",
		"{\"image\":\"a\"}\n{\"image\":\"a\",}": "line 2: not valid JSON: remove the comma",
		"id:\u00a0a\nimage: a":                  "replace the no-break spaces",
		"hello":                                 "line 1: a task is a map of fields",
		"{}":                                    "line 1: image: is required",
		"image: Python":                         `image: "Python" is not a reference`,
		"image: ./app.tar":                      `image: "./app.tar" is not a reference`,
		"image: docker://alpine":                `leave out "docker://"`,
		"image: 'oci:'":                         "names no image",
		"image: blob:sha256:1":                  "is not a digest",
		"{\n\"image\": \"a\"\n\"id\": \"b\"}":   "line 3: not valid JSON",
		`{"image": "a`:                          "line 1: not valid JSON: it ends too early",
		"{\"image\":\"a\",\n\"image\":\"b\"}":   "line 2: image: duplicate key",
		"{\"image\":\"a\"}\n{\"imag\":\"b\"}":   "task 2: line 2: imag: unknown key",
		"{image: a, id: x}\n---\n{image: a, id: x}": `task 2: line 3: id: "x" is also the id of task 1`,
	} {
		wantRefusal(t, text, want)
	}
}

func TestLimits(t *testing.T) {
	sized := func(size int) string {
		const frame = `{"image":"i","input":""}`
		return strings.Replace(frame, `""`, `"`+strings.Repeat("<", size-len(frame))+`"`, 1)
	}
	largest := parseOne(t, sized(schemas.MaxTaskBytes)).WithDefaults()
	largest.ID = schemas.NewID()
	if err := largest.Validate(); err != nil {
		t.Errorf("the largest task, with its defaults: %v", err)
	}

	bomb := "image: i\nx-0: &a0 []\n"
	for i := range 40 {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i+1, i)
	}
	wide := "- &t {image: i, input: " + strings.Repeat("x", 400<<10) + "}\n" + strings.Repeat("- *t\n", 1000)
	wantRefusal(t, bomb, "too large")
	wantRefusal(t, wide, "its aliases expand")
	wantRefusal(t, "- &t {image: i, input: ["+strings.Repeat("0,", 1000)+"]}\n"+strings.Repeat("- *t\n", 1001), "its aliases expand")
	wantRefusal(t, sized(schemas.MaxTaskBytes+1), "the limit is 512 KiB")
	wantRefusal(t, strings.Repeat(" ", 17<<20), "too large")
	wantRefusal(t, "image: i\ncommand: "+strings.Repeat("x", 128<<10), "line 2: command[2]: is too long")
	wantRefusal(t, `{"input":`+strings.Repeat("[", 100_000), "nested too deeply")
	wantRefusal(t, "input: "+strings.Repeat("[", 100_000), "nested too deeply")
	wantRefusal(t, "input:\n"+strings.Repeat("- ", 200)+"x", "nested too deeply")
}
