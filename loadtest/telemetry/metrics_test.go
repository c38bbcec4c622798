package telemetry

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
)

const (
	rules  = "../../deploy/prometheus/alerts.yml"
	manual = "../../docs/reference/telemetry.md"
)

func (f *fleet) metrics(t *testing.T) {
	var server, runner string
	rig.Eventually(t, "the runner has counted both ends", func() bool {
		runner = scrape(t, f.b.URL, token, http.StatusOK)
		return strings.Contains(runner, `ended_total{state="failed"} 1`) && strings.Contains(runner, `ended_total{state="succeeded"} 1`)
	})
	server = scrape(t, f.server.URL, token, http.StatusOK)
	rig.Contains(t, server, "rekindle_tasks_admitted_total 2", `rekindle_tasks{state="succeeded"} 1`,
		`rekindle_queue_depth{queue="default"} 0`, `rekindle_runner_max_vms{runner="b"}`)
	rig.Contains(t, runner, `rekindle_attempts_total{outcome="setup"} 1`, `rekindle_start_latency_seconds_count{queue="default"} 2`,
		`rekindle_step_duration_seconds_count{step="checkpoint"} 1`, `rekindle_step_duration_seconds_count{step="boot"} 2`)
	if n := strings.Count(server+runner, `rekindle_attempts_total{outcome="lost"} 1`); n != 1 {
		t.Errorf("%d daemons have counted the lost attempt", n)
	}
	for url, text := range map[string]string{f.server.URL: server, f.b.URL: runner} {
		scrape(t, url, "", http.StatusUnauthorized)
		lint := exec.Command("promtool", "check", "metrics")
		lint.Stdin = strings.NewReader(text)
		rig.Capture(t, lint).OK(t)
	}

	// The rules and the manual name metrics that exist, and the manual names them all.
	for _, name := range regexp.MustCompile(`\brekindle_\w+`).FindAllString(read(t, rules)+read(t, manual), -1) {
		if !regexp.MustCompile(`(?m)^(# TYPE )?` + name + `[ {]`).MatchString(server + runner) {
			t.Errorf("there is no metric %s", name)
		}
	}
	for _, match := range regexp.MustCompile(`# TYPE (rekindle_\w+)`).FindAllStringSubmatch(server+runner, -1) {
		if !strings.Contains(read(t, manual), "`"+match[1]+"`") {
			t.Errorf("%s lacks %s", manual, match[1])
		}
	}
}

func TestAlertRules(t *testing.T) {
	rig.Capture(t, exec.Command("promtool", "check", "rules", rules)).OK(t)
	rig.Capture(t, exec.Command("promtool", "test", "rules", "testdata/alerts.yml")).OK(t)
}

func TestBadSettingsAreNamed(t *testing.T) {
	const collector = "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1 "
	for settings, want := range map[string]string{
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=localhost:4318":                       "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: want a URL",
		collector + "OTEL_EXPORTER_OTLP_PROTOCOL=http/json":                       "is not http/protobuf or grpc",
		collector + "OTEL_RESOURCE_ATTRIBUTES=novalue":                            "OTEL_RESOURCE_ATTRIBUTES",
		"OTEL_TRACES_EXPORTER=zipkin":                                             "is not otlp or none",
		collector + "OTEL_RESOURCE_ATTRIBUTES=a=b,":                               "OTEL_RESOURCE_ATTRIBUTES",
		collector + "OTEL_BSP_MAX_QUEUE_SIZE=-1":                                  "OTEL_BSP_MAX_QUEUE_SIZE",
		collector + "OTEL_BSP_MAX_EXPORT_BATCH_SIZE=-1":                           "OTEL_BSP_MAX_EXPORT_BATCH_SIZE",
		collector + "OTEL_EXPORTER_OTLP_CERTIFICATE=/none":                        "/none",
		"OTEL_EXPORTER_OTLP_PROTOCOL=grpc OTEL_EXPORTER_OTLP_ENDPOINT=http://%zz": "want a URL",
		"REKINDLE_LOG_FORMAT=xml":                                                 `--log-format: "xml"`,
		"REKINDLE_LOG_LEVEL=loud":                                                 `--log-level: "loud"`,
	} {
		cmd := exec.CommandContext(rig.Context(t), rig.Program(t), "server", "--nats-url", "nats://127.0.0.1:1", "--redis-url", "unix://"+t.TempDir()+"/none")
		cmd.Env = append(withoutOTEL(), strings.Fields(settings)...)
		stderr := rig.Capture(t, cmd).Stderr
		if rig.Contains(t, stderr, want); strings.HasPrefix(settings, "OTEL_") {
			rig.Contains(t, stderr, "connect to ") // it went on to its stores
		}
	}
}

func scrape(t *testing.T, url, token string, want int) string {
	t.Helper()
	req, err := http.NewRequestWithContext(rig.Context(t), http.MethodGet, url+"/metrics", nil)
	if err != nil {
		t.Fatal(err)
	}
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != want {
		t.Fatalf("%s, error %v: %s", resp.Status, err, body)
	}
	return string(body)
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
