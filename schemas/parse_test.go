package schemas_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/rekindle-vm/rekindle/schemas"
)

var fullTask = schemas.Task{
	ID: "market-report-42", Image: "python:3.13-slim",
	Command: []string{"python", "crawl.py"}, Entrypoint: []string{"tini", "--"},
	Workdir: "/srv", User: "1000:1000",
	Env:     map[string]string{"PORT": "8080", "GREETING": "Grüße, 世界 😀"},
	Files:   map[string]schemas.File{"crawl.py": {From: "./crawl.py"}, "notes.txt": {Text: "first\nsecond\n"}},
	Input:   json.RawMessage(`{"urls":["https://example.com/?a=1&b=<2>"],"seed":123456789012345678901234567890}`),
	Secrets: []string{"LLM_API_KEY"},
	VCPUs:   2, Disk: 2 * schemas.GiB, Memory: 128 * schemas.MiB, MaxMemory: 1536 * schemas.MiB, OnOOM: schemas.OOMProcess,
	Timeout: schemas.Duration(90 * time.Minute), StallTimeout: schemas.Duration(90 * time.Second),
	StopGracePeriod: new(schemas.Duration(0)), Retries: new(0), RetryOnExit: schemas.ExitCodes{Codes: []int{1, 75}},
	Persist: schemas.Persist{Folders: []string{"/srv"}}, CheckpointEvery: schemas.Duration(5 * time.Minute),
	SnapshotEvery: schemas.Interval(10 * time.Minute),
	Network:       schemas.Network{Allow: []string{"public", "*.wikipedia.org", "10.1.0.0/16:443"}},
	Owner:         "ada", Tags: map[string]string{"team": "research"}, Queue: "batch",
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func parseOne(t *testing.T, text string) schemas.Task {
	t.Helper()
	tasks, err := schemas.ParseTasks([]byte(text))
	if err != nil || len(tasks) != 1 {
		t.Fatalf("ParseTasks(%.200q) = %d tasks, %v", text, len(tasks), err)
	}
	return tasks[0]
}

func TestEveryFieldInEveryEncoding(t *testing.T) {
	utf16 := func(order unicode.Endianness, bom unicode.BOMPolicy) func(string) string {
		return func(s string) string { return must(unicode.UTF16(order, bom).NewEncoder().String(s)) }
	}
	encodings := map[string]func(string) string{
		"plain":            func(s string) string { return s },
		"fenced":           func(s string) string { return "```yaml\n" + strings.TrimSpace(s) + "\n```\n" },
		"BOM":              func(s string) string { return "\ufeff" + s },
		"CRLF":             strings.NewReplacer("\n", "\r\n").Replace,
		"CR":               strings.NewReplacer("\n", "\r").Replace,
		"UTF-16LE":         utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":         utf16(unicode.BigEndian, unicode.UseBOM),
		"UTF-16LE, no BOM": utf16(unicode.LittleEndian, unicode.IgnoreBOM),
		"UTF-16BE, no BOM": utf16(unicode.BigEndian, unicode.IgnoreBOM),
	}
	formats := map[string][]byte{
		"YAML": must(os.ReadFile("testdata/full.yaml")),
		"JSON": must(json.MarshalIndent(fullTask, "", "\t")),
	}
	for format, text := range formats {
		for name, encode := range encodings {
			t.Run(format+"/"+name, func(t *testing.T) {
				if diff := cmp.Diff(fullTask, parseOne(t, encode(string(text)))); diff != "" {
					t.Error(diff)
				}
			})
		}
	}
}

func TestHumanFormsGiveTheCleanTask(t *testing.T) {
	for written, clean := range map[string]string{
		"memory: 128 MB":                                         `"memory":"128MiB"`,
		"MEMORY: 128m\nmaxMemory: 1g":                            `"memory":"128MiB","max_memory":"1GiB"`,
		"Stall-Timeout: 2 days":                                  `"stall_timeout":"48h"`,
		"stall_timeout: off\ncheckpoint_every: 0":                ``,
		"snapshotEvery: 2 minutes":                               `"snapshot_every":"2m"`,
		"snapshot_every: 0":                                      `"snapshot_every":"off"`,
		"snapshot_every: false":                                  `"snapshot_every":"off"`,
		"snapshot_every:":                                        ``,
		"stop_grace_period: 0":                                   `"stop_grace_period":"0s"`,
		"memory:\nenv: {}\nsecrets: []\ninput:":                  ``,
		`command: echo "$HOME" | wc`:                             `"command":["/bin/sh","-c","echo \"$HOME\" | wc"]`,
		"command: true":                                          `"command":["/bin/sh","-c","true"]`,
		"command: [sleep, 1.0, 010, no]":                         `"command":["sleep","1.0","010","no"]`,
		"command: []\nentrypoint: ''":                            `"command":[],"entrypoint":[]`,
		`entrypoint: sh -c 'a  b' "c d" e\ f`:                    `"entrypoint":["sh","-c","a  b","c d","e f"]`,
		"id: 007\nuser: 1000":                                    `"id":"007","user":"1000"`,
		"user: 10:20":                                            `"user":"10:20"`,
		"env: {V: 1.10, N: 007, B: True, D: 2024-01-02, E: 1e3}": `"env":{"B":"True","D":"2024-01-02","E":"1e3","N":"007","V":"1.10"}`,
		"env: [A=1=2, a=, REKINDLE_URL=u]":                       `"env":{"A":"1=2","REKINDLE_URL":"u","a":""}`,
		"tags: [team=a, urgent]":                                 `"tags":{"team":"a","urgent":""}`,
		"files: {__init__.py: , n: 1.0, .: {FROM: src}}":         `"files":{".":{"from":"src"},"__init__.py":"","n":"1.0"}`,
		"secrets: KEY\npersist: /data":                           `"secrets":["KEY"],"persist":["/data"]`,
		"vcpus: '2'\nretries: 5.0":                               `"vcpus":2,"retries":5`,
		"on_oom: Process\nretry_on_exit: yes":                    `"on_oom":"process","retry_on_exit":true`,
		"persist: All\nnetwork: PUBLIC\nretry_on_exit: false":    ``,
		"network: None":                                          `"network":"none"`,
		"network: {allow: []}":                                   `"network":"none"`,
		"network: [example.com]":                                 `"network":{"allow":["example.com"]}`,
		"network: {Allow: example.com}":                          `"network":{"allow":["example.com"]}`,
		"x-base: &b {vcpus: 2, queue: a}\n<<: *b\nqueue: b":      `"vcpus":2,"queue":"b"`,
	} {
		got := string(must(json.Marshal(parseOne(t, "image: i\n"+written))))
		if want := strings.TrimSuffix(`{"image":"i",`+clean, ",") + "}"; !sameJSON(got, want) {
			t.Errorf("%q\n got %s\nwant %s", written, got, want)
		}
	}
}

func sameJSON(a, b string) bool {
	var x, y any
	return json.Unmarshal([]byte(a), &x) == nil && json.Unmarshal([]byte(b), &y) == nil && cmp.Equal(x, y)
}

func TestJSONThatYAMLParsersGetWrong(t *testing.T) {
	task := parseOne(t, "{\n\t\"image\"\n\t:\"a\\/b\",\"env\":{\"E\":\"\\ud83d\\ude00\u0085\x7f\",\"V\":1.10,\"<<\":\"\"}}")
	want := schemas.Task{Image: "a/b", Env: map[string]string{"E": "😀\u0085\x7f", "V": "1.10", "<<": ""}}
	if diff := cmp.Diff(want, task); diff != "" {
		t.Error(diff)
	}
}

func TestInputIsExact(t *testing.T) {
	huge := strings.Repeat("9", 400)
	for written, want := range map[string]string{
		`{"image":"i","input": {"z": 1.10, "Z": 1e400, "a": [` + huge + `]}}`: `{"z":1.10,"Z":1e400,"a":[` + huge + `]}`,
		`{"image":"i","input": ["\ud800", "\u0000", "\\u003c<"]}`:             `["\ud800","\u0000","\\u003c<"]`,
		"image: i\ninput: {z: 1.10, a: [" + huge + ", -9007199254740993]}":    `{"z":1.10,"a":[` + huge + `,-9007199254740993]}`,
		"image: i\ninput: [+1, .5, 1., 0x1F, 0o17, 1_000, 1e400]":             `[1,0.5,1.0,31,15,1000,1e400]`,
		"image: i\ninput: [01234, '1', no, True, ~, 2024-01-02, 1:30, 1.2.3]": `["01234","1","no",true,null,"2024-01-02","1:30","1.2.3"]`,
		"image: i\ninput: {1: &a [x], true: *a, s: !!str 5}":                  `{"1":["x"],"true":["x"],"s":"5"}`,
	} {
		if got := string(parseOne(t, written).Input); got != want {
			t.Errorf("%s\n got %s\nwant %s", written, got, want)
		}
	}
}

func TestSeveralTasks(t *testing.T) {
	want := []schemas.Task{{Image: "a"}, {Image: "b"}}
	for _, text := range []string{
		"{\"image\":\"a\"}\n\n{\"image\":\"b\"}\n",
		"\ufeff{\"image\":\"a\"}\r\n\ufeff{\"image\":\"b\"}",
		`{"image":"a"} {"image":"b"}`,
		`[{"image":"a"},{"image":"b"}]`,
		`[{"image":"a"},{"image":"b",},]`,
		"{\"image\":\"a\"}\n---\n{\"image\":\"b\"}",
		"[{image: a}, {image: b}]",
		"# two\n---\nimage: a\n---\nimage: b\n---\n",
		"- &base {image: a}\n- {<<: [*base], image: b}",
	} {
		if got, err := schemas.ParseTasks([]byte(text)); err != nil || !cmp.Equal(got, want) {
			t.Errorf("ParseTasks(%q) = %v, %v", text, got, err)
		}
	}
}

func TestParseOverrides(t *testing.T) {
	for text, want := range map[string]schemas.Overrides{
		"":                        {},
		`{"max_memory": "64MiB"}`: {MaxMemory: 64 * schemas.MiB},
		"Memory: 1g\nenv: [A=1]\nimage: b\ntimeout: 1s": {
			Memory: schemas.GiB, Env: map[string]string{"A": "1"}, Image: "b", Timeout: schemas.Duration(time.Second),
		},
	} {
		if got, err := schemas.ParseOverrides([]byte(text)); err != nil || !cmp.Equal(got, want) {
			t.Errorf("ParseOverrides(%q) = %v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"vcpus: 2":                   "vcpus: a retry can change only",
		"memory: 1MiB":               "memory: must be from 16 MiB",
		"memory: 2g\nmax_memory: 1g": "line 2: max_memory: 1 GiB is less than memory",
		"[1]":                        "this is a list",
		"{} {}":                      "one set of changes",
	} {
		if _, err := schemas.ParseOverrides([]byte(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("ParseOverrides(%q) = %v, want %q", text, err, want)
		}
	}
}

func TestPeekID(t *testing.T) {
	for text, want := range map[string]string{
		`{"ID":"a","memroy":1}`:                   "a",
		"memory: 1\nid: 42":                       "42",
		`{"input":{"id":"no"},"id":"a","image":"`: "a",
		"id: 'a' # mine\r\nimage: [":              "a",
		`{"input":"` + strings.Repeat("x", schemas.MaxTaskBytes) + `","id":"a"}`: "a",
		`{"id":"a.b"}`:           "",
		`{"input":{"id":"no"}}`:  "",
		"input:\n  id: no\nx: [": "",
		"id: a\n---\nid: b":      "",
		"\x00\x01\x02":           "",
	} {
		if got := schemas.PeekID([]byte(text)); got != want {
			t.Errorf("PeekID(%.60q) = %q, want %q", text, got, want)
		}
	}
}
