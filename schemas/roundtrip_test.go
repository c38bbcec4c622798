package schemas_test

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/rekindle-vm/rekindle/schemas"
)

var anyTask = rapid.Custom(func(t *rapid.T) schemas.Task {
	var (
		name     = rapid.StringMatching(`[A-Za-z_][a-z0-9_]{0,8}`)
		text     = rapid.OneOf(rapid.StringMatching(`[^\x00]{0,20}`), rapid.SampledFrom([]string{"null", "1.10", "~", "<<", `\u003c&`, "a: b\n"}))
		duration = rapid.Map(rapid.Int64Range(int64(time.Second), int64(24*time.Hour)), func(n int64) schemas.Duration { return schemas.Duration(n) })
		file     = rapid.Map(text, func(s string) schemas.File { return schemas.File{Text: s} })
	)
	return schemas.Task{
		ID:              name.Draw(t, "id"),
		Image:           "i",
		Command:         rapid.SliceOf(text).Draw(t, "command"),
		Env:             rapid.MapOfN(name, text, 1, 4).Draw(t, "env"),
		Files:           rapid.MapOfN(name, file, 1, 4).Draw(t, "files"),
		Input:           json.RawMessage(rapid.StringMatching(`\{"z":-?[1-9]\d{0,40}(\.\d{1,5})?,"a":\["[a-z<>&é]*",null,true\]\}`).Draw(t, "input")),
		Memory:          schemas.Size(rapid.Int64Range(int64(16*schemas.MiB), int64(schemas.TiB)).Draw(t, "memory")),
		Timeout:         duration.Draw(t, "timeout"),
		StopGracePeriod: rapid.Ptr(duration, true).Draw(t, "grace"),
		Retries:         rapid.Ptr(rapid.IntRange(0, 100), true).Draw(t, "retries"),
		RetryOnExit:     rapid.SampledFrom([]schemas.ExitCodes{{}, {Any: true}, {Codes: []int{3}}}).Draw(t, "exits"),
		Persist:         rapid.SampledFrom([]schemas.Persist{{}, fullTask.Persist}).Draw(t, "persist"),
		Network:         rapid.SampledFrom([]schemas.Network{{}, {None: true}, fullTask.Network}).Draw(t, "network"),
	}
})

// checkRoundTrip sends a task through JSON, as clients and the ledger do.
func checkRoundTrip(t rapid.TB, task schemas.Task) {
	data := must(json.Marshal(task))
	var stored schemas.Task
	if err := json.Unmarshal(data, &stored); err != nil || !cmp.Equal(task, stored) {
		t.Fatalf("Unmarshal(%s): %v\n%s", data, err, cmp.Diff(task, stored))
	}
	checkParsesTo(t, data, task)
}

func checkParsesTo(t rapid.TB, data []byte, task schemas.Task) {
	parsed, err := schemas.ParseTasks(data)
	if diff := cmp.Diff([]schemas.Task{task}, parsed); diff != "" {
		t.Fatalf("ParseTasks(%s): %v\n%s", data, err, diff)
	}
}

func TestMarshalThenParseIsTheIdentity(t *testing.T) {
	for seed := range 300 {
		checkRoundTrip(t, anyTask.Example(seed))
	}
}

func TestYAMLFromAnotherWriterGivesTheSameTask(t *testing.T) {
	for seed := range 300 {
		drawn := anyTask.Example(seed)
		task := schemas.Task{Image: drawn.Image, Command: drawn.Command, Env: drawn.Env}
		data := must(yaml.Marshal(map[string]any{"image": task.Image, "command": task.Command, "env": task.Env}))
		checkParsesTo(t, data, task)
	}
}

func FuzzParseTasks(f *testing.F) {
	f.Add(must(os.ReadFile("testdata/full.yaml")))
	f.Add(must(json.Marshal(fullTask)))
	f.Add([]byte("- &a {image: i, env: [A=1], input: [0x1f, .5, &b {k: ~}, *b]}\n- {<<: *a, entrypoint: a 'b c'}"))
	f.Add([]byte("\xff\xfe{\x00}\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if id := schemas.PeekID(data); id != "" && !schemas.ValidID(id) {
			t.Fatalf("PeekID = %q", id)
		}
		tasks, err := schemas.ParseTasks(data)
		if _, ok := errors.AsType[*schemas.FieldError](err); err != nil && (!ok || strings.ContainsAny(err.Error(), "\x1b\n")) {
			t.Fatalf("unfit error %q", err)
		}
		for _, task := range tasks {
			if err := task.WithDefaults().Validate(); err != nil {
				t.Fatalf("invalid with its defaults: %v", err)
			}
			checkRoundTrip(t, task)
		}
	})
}
