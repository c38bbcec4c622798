package schemas_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/schemas"
)

func TestDefaults(t *testing.T) {
	got := string(must(json.Marshal(schemas.Task{Image: "i", Persist: schemas.Persist{Folders: []string{"/a", "//"}}}.WithDefaults())))
	want := `{"image":"i","vcpus":1,"disk":"8GiB","memory":"512MiB","max_memory":"2GiB","on_oom":"task",` +
		`"timeout":"24h","stop_grace_period":"30s","retries":3,"snapshot_every":"1m","owner":"default","queue":"default"}`
	if got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
	if filled := fullTask.WithDefaults(); *filled.Retries != 0 || *filled.StopGracePeriod != 0 {
		t.Errorf("explicit zeros became %d and %v", *filled.Retries, *filled.StopGracePeriod)
	}
}

func TestEqual(t *testing.T) {
	base := parseOne(t, "image: i\ninput: {a: 9007199254740993, b: 2}")
	for text, want := range map[string]bool{
		"input: {b: 2, a: 9007199254740993}\nmemory: 512m\nretries: 3": true,
		"input: {a: 9007199254740992, b: 2}":                           false,
		"input: {a: 9007199254740993, b: 2}\nsnapshot_every: 60s":      true,
		"input: {a: 9007199254740993, b: 2}\nsnapshot_every: off":      false,
		"input: {a: 9007199254740993, b: 2}\ncommand: []":              false,
		"input: {a: 9007199254740993, b: 2}\nnetwork: none":            false,
	} {
		if got := base.Equal(parseOne(t, "image: i\n"+text)); got != want {
			t.Errorf("Equal(%q) = %v", text, got)
		}
	}
}

func TestWith(t *testing.T) {
	got := fullTask.With(schemas.Overrides{Memory: 4 * schemas.GiB, Env: map[string]string{"PORT": "1"}})
	if got.Memory != 4*schemas.GiB || got.MaxMemory != got.Memory || got.Image != fullTask.Image {
		t.Errorf("memory %v of %v, image %q", got.Memory, got.MaxMemory, got.Image)
	}
	if got.Env["PORT"] != "1" || len(got.Env) != 2 || fullTask.Env["PORT"] != "8080" {
		t.Errorf("env is %v, and the original's %v", got.Env, fullTask.Env)
	}
}

func TestValidateSubmitted(t *testing.T) {
	for _, task := range []schemas.Task{fullTask, {Image: "docker-daemon:app"}} {
		if err := task.ValidateSubmitted(); task.Validate() != nil || !strings.Contains(fmt.Sprint(err), "only the CLI and clients") {
			t.Errorf("ValidateSubmitted() = %v", err)
		}
	}
}

func TestBlobs(t *testing.T) {
	a, b := "sha256:"+strings.Repeat("a", 64), "sha256:"+strings.Repeat("b", 64)
	task := schemas.Task{Image: "blob:" + b, Files: map[string]schemas.File{"x": {Blob: a}, "y": {Blob: a}, "z": {}}}
	if got, err := task.Blobs(), task.ValidateSubmitted(); err != nil || !slices.Equal(got, []string{a, b}) {
		t.Errorf("Blobs() = %v; %v", got, err)
	}
}

func TestExitCodesMatch(t *testing.T) {
	all, some := schemas.ExitCodes{Any: true}, schemas.ExitCodes{Codes: []int{75}}
	if !all.Match(1) || all.Match(0) || !some.Match(75) || some.Match(1) {
		t.Error("wrong codes match")
	}
}

func TestNewID(t *testing.T) {
	if a, b := schemas.NewID(), schemas.NewID(); a == b || !schemas.ValidID(a) {
		t.Errorf("NewID() = %q, then %q", a, b)
	}
}

func TestParseNetRule(t *testing.T) {
	for text, want := range map[string]schemas.NetRule{
		"Public:443":       {Public: true, Port: 443},
		"*.Wikipedia.org.": {Domain: "*.wikipedia.org"},
		"bücher.example":   {Domain: "xn--bcher-kva.example"},
		"my_db:5432":       {Domain: "my_db", Port: 5432},
		"192.0.2.7":        {Prefix: netip.MustParsePrefix("192.0.2.7/32")},
		"10.1.2.3/16:443":  {Prefix: netip.MustParsePrefix("10.1.0.0/16"), Port: 443},
	} {
		if got, err := schemas.ParseNetRule(text); err != nil || got != want {
			t.Errorf("ParseNetRule(%q) = %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "*", "none", "a.*.org", "10.1.2", "10.0.0.0/33", "010.0.0.1", "a.org/path", "a.org:0", "a.org:65536", "::1"} {
		if rule, err := schemas.ParseNetRule(text); err == nil {
			t.Errorf("ParseNetRule(%q) = %v", text, rule)
		}
	}
}

func TestNetworkNeverOpensByAccident(t *testing.T) {
	if rules := must(schemas.Network{}.Rules()); len(rules) != 1 || !rules[0].Public {
		t.Errorf("the default rules are %v", rules)
	}
	for _, closed := range []schemas.Network{{None: true}, {Allow: []string{}}} {
		var stored schemas.Task
		err := json.Unmarshal(must(json.Marshal(schemas.Task{Network: closed})), &stored)
		if rules := must(stored.Network.Rules()); err != nil || len(rules) != 0 {
			t.Errorf("%v came back as %v, %v", closed, rules, err)
		}
	}
	if err := json.Unmarshal([]byte(`{"deny":["a"]}`), new(schemas.Network)); err == nil {
		t.Error("an unknown policy was read")
	}
}

func TestUnits(t *testing.T) {
	for text, want := range map[string]string{
		"128MB": "128 MiB", "128m": "128 MiB", "128Mi": "128 MiB", " 128\u00a0MiB ": "128 MiB",
		"1536M": "1.5 GiB", ".5k": "512 B", "133328896 bytes": "127.2 MiB", "0": "0",
	} {
		if got, err := schemas.ParseSize(text); err != nil || got.String() != want {
			t.Errorf("ParseSize(%q) = %v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"90s": "90s", "1.5h": "1h30m", "1h 30 min": "1h30m", "1d": "24h", "10 Minutes": "10m", "150s": "2m30s", "0.25s": "250ms",
	} {
		if got, err := schemas.ParseDuration(text); err != nil || got.String() != want {
			t.Errorf("ParseDuration(%q) = %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "5", "-5m", "1h30", "m", "1e3m", "1.2.3m", "5 apples", "99999999999999999999m"} {
		size, sizeErr := schemas.ParseSize(text)
		duration, durationErr := schemas.ParseDuration(text)
		if sizeErr == nil || durationErr == nil {
			t.Errorf("%q was read as %v or %v", text, size, duration)
		}
	}
}
