package telemetry

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/loadtest/internal/collector"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	traceID     = "0af7651916cd43dd8448eb211c80319c"
	publisherID = "b7ad6b7169203331"
	secret      = "sk-live-4f9a1c7e"
	token       = "a-token-for-prometheus"

	// boot matches the parts of a VM's start, under any driver.
	boot = `boot\(launch disk (load )?greeting configure files\)`

	// The first attempt waits to be killed.
	script = `echo "$TRACEPARENT $KEY"; rekindle checkpoint 1; [ "$REKINDLE_ATTEMPT" = 2 ] || sleep 600`
)

type fleet struct {
	*testing.T
	stores    *jobstest.Stores
	collector *collector.Collector
	image     string
	dir       string // holds the secret KEY, and the token file

	server, a, b *rig.Daemon
}

// TestFleet follows a task from its publisher, through a runner that is killed, to its end on another.
func TestFleet(t *testing.T) {
	f := &fleet{T: t, stores: jobstest.Start(t), collector: collector.Start(t), image: imagetest.Layout(t, rig.Busybox(t)), dir: t.TempDir()}
	f.check(os.WriteFile(filepath.Join(f.dir, "KEY"), []byte(secret), 0o600))
	f.check(os.WriteFile(filepath.Join(f.dir, "tokens"), []byte("admin "+token), 0o600))
	f.server = f.start("server", "http/protobuf", "server", "--storage", "1GiB")
	f.a = f.runner("a", "http/protobuf")
	f.publish(map[string]any{"id": "moved", "command": script})
	rig.Eventually(t, "the first checkpoint is exported", func() bool {
		return slices.ContainsFunc(f.spansOf("moved"), func(s collector.Span) bool { return s.Name == "checkpoint" })
	})
	f.a.Kill(t)
	f.b = f.runner("b", "grpc")
	// The reason for this one's failure quotes the secret.
	f.publish(map[string]any{"id": "leaky", "command": []string{secret}})
	f.server.CLI(t, "wait", "moved").OK(t)
	f.server.CLI(t, "wait", "leaky")

	t.Run("metrics", f.metrics)
	output := f.server.CLI(t, "logs", "moved").OK(t)
	box, err := f.server.Client(t).CreateSandbox(t.Context(), schemas.SandboxSpec{Image: "oci:" + f.image, Memory: 64 * schemas.MiB})
	f.check(err)
	f.b.Stop(t)
	f.server.Stop(t)
	t.Run("trace", func(t *testing.T) { f.trace(t, output) })
	t.Run("sandbox", func(t *testing.T) {
		if got := outline(f.spansOf(box.ID), ""); !regexp.MustCompile(`^create\(wake\(place image ` + boot + `\)\)$`).MatchString(got) {
			t.Errorf("the trace is %s", got)
		}
	})
	t.Run("logs", f.logs)
	t.Run("secrets", func(t *testing.T) {
		rig.Contains(t, f.collector.Text(), "***")
		if all := f.collector.Text() + f.server.Log() + f.a.Log() + f.b.Log(); strings.Contains(all, secret) {
			t.Errorf("the secret is in:\n%s", all)
		}
	})
}

func (f *fleet) trace(t *testing.T, output string) {
	spans := f.spansOf("moved")
	// The first attempt's run died with its runner.
	want := regexp.MustCompile(`^submit\(queue attempt:lost\(image ` + boot + ` checkpoint\) ` +
		`queue attempt:succeeded\(image ` + boot + ` run\(spawn first output\) checkpoint save\)\)$`)
	if got := outline(spans, publisherID); !want.MatchString(got) {
		t.Errorf("the trace is %s", got)
	}
	var senders []string
	for _, s := range spans {
		if id := fmt.Sprintf("%x", s.TraceId); id != traceID {
			t.Errorf("%s is in trace %s", s.Name, id)
		}
		if senders = append(senders, s.Sender); collector.Attribute(s.Attributes, "rekindle.outcome") == "succeeded" {
			rig.Contains(t, output, fmt.Sprintf("00-%s-%x-01 ***\n", traceID, s.SpanId))
		}
	}
	rig.Contains(t, strings.Join(senders, " "), "rekindle-server/server", "rekindle-runner/a", "rekindle-runner/b")
}

func (f *fleet) logs(t *testing.T) {
	var story []string
	for line := range strings.Lines(f.server.Log() + f.a.Log() + f.b.Log()) {
		var entry map[string]any
		if err := json.Unmarshal([]byte(line), &entry); err != nil && !strings.HasPrefix(line, "HTTP  ") {
			t.Errorf("not JSON: %s", line)
		}
		if entry["task"] == "moved" && entry["trace_id"] == traceID {
			story = append(story, fmt.Sprintln(entry["msg"], entry["attempt"], entry["outcome"]))
		}
	}
	rig.Contains(t, strings.Join(story, ""), "task admitted", "attempt started 1", "attempt ended 1 lost", "attempt started 2", "attempt ended 2 succeeded")
}

func (f *fleet) check(err error) {
	if f.Helper(); err != nil {
		f.Fatal(err)
	}
}

func (f *fleet) start(instance, protocol string, args ...string) *rig.Daemon {
	cmd := exec.Command(rig.Program(f), append(args, "--listen", "127.0.0.1:0", "--token-file", filepath.Join(f.dir, "tokens"),
		"--nats-url", f.stores.NATS.URL, "--redis-url", f.stores.Redis.URL, "--log-format", "json")...)
	cmd.Env = append(withoutOTEL(), "OTEL_EXPORTER_OTLP_ENDPOINT="+f.collector.URL, "OTEL_EXPORTER_OTLP_PROTOCOL="+protocol,
		"OTEL_RESOURCE_ATTRIBUTES=service.instance.id="+instance, "OTEL_BSP_SCHEDULE_DELAY=50")
	d := rig.Start(f, cmd)
	d.Token = token
	return d
}

func withoutOTEL() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "OTEL_") })
}

func (f *fleet) runner(name, protocol string) *rig.Daemon {
	args := []string{"runner", "--name", name, "--lease", "4s", "--local-images", f.image, "--secrets-dir", f.dir}
	d := f.start(name, protocol, append(args, rig.QuickRunnerFlags(f, f.TempDir())...)...)
	d.URL = regexp.MustCompile(`"url":"(http[^"]+)"`).FindStringSubmatch(d.Log())[1]
	return d
}

func (f *fleet) publish(task map[string]any) {
	task["image"], task["secrets"], task["memory"] = "oci:"+f.image, []string{"KEY"}, "64MiB"
	data, err := json.Marshal(task)
	f.check(err)
	conn, err := nats.Connect(f.stores.NATS.URL)
	f.check(err)
	defer conn.Close()
	header := nats.Header{"traceparent": {"00-" + traceID + "-" + publisherID + "-01"}}
	_, err = conn.RequestMsg(&nats.Msg{Subject: schemas.SubmitSubject, Data: data, Header: header}, rig.Timeout)
	f.check(err)
	rig.Eventually(f, "the task is admitted", func() bool {
		_, err := f.server.Client(f).Status(f.Context(), task["id"].(string))
		return err == nil
	})
}
