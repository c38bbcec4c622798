package bench

import (
	"encoding/json"
	"log/slog"
	"os"
	"strconv"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// workers is how many tasks run at once, and how many are published at once.
const workers = 32

// plane is a control plane whose stores both sync every write. Its runners are
// simulated, in this process. That of `rekindle dev` serves another queue.
type plane struct {
	*rig.Daemon
	b      *testing.B
	redis  *jobstest.Redis
	stream jetstream.JetStream
	image  string
	task   []byte
}

func startPlane(b *testing.B, flags ...string) *plane {
	p := &plane{b: b, redis: jobstest.StartRedis(b)}
	p.Daemon = rig.Dev(b, b.TempDir(), append(flags, "--redis-url", p.redis.URL, "--queue", "unused")...)
	conn, err := nats.Connect(p.NATSURL)
	check(b, err)
	b.Cleanup(conn.Close)
	p.stream, err = jetstream.New(conn)
	check(b, err)
	image := imagetest.Build(b, v1.Config{Cmd: []string{"simulated"}}, imagetest.Tar(b, imagetest.File("file", "")))
	p.image = "oci:" + imagetest.Layout(b, image)
	p.task, err = json.Marshal(schemas.Task{Image: p.image, Memory: memory})
	check(b, err)
	return p
}

// A part is one of a plane's processes.
type part struct {
	name string
	pid  int
}

func (p *plane) parts() []part {
	redis, err := strconv.Atoi(jobstest.Client(p.redis).InfoMap(p.b.Context(), "server").Item("Server", "process_id"))
	check(p.b, err)
	return []part{{"NATS and the server", p.PID()}, {"Redis", redis}, {"the simulated runners", os.Getpid()}}
}

func (p *plane) connect() *jobs.Backend {
	return jobstest.Connect(p.b, jobs.Config{NATSURL: p.NATSURL, RedisURL: p.redis.URL, Log: slog.New(slog.DiscardHandler)})
}

func (p *plane) addRunner(name string, slots int, program sim.Program) {
	driver := sim.New(program)
	driver.Kind = "simulated"
	r, err := runner.New(p.b.Context(), p.connect(), driver, runner.Config{
		Dir: p.b.TempDir(), Name: name, Memory: memory * schemas.Size(slots), MaxVMs: slots, LocalImages: []string{os.TempDir()},
		Key: object.Key("key"), Advertise: "http://127.0.0.1:1", // no call is made to its sandboxes
	})
	check(p.b, err)
	jobstest.Background(p.b, r.Run)
}

func (p *plane) publish() error {
	_, err := p.stream.Publish(p.b.Context(), schemas.SubmitSubject, p.task)
	return err
}

// subscribe signals each event of a type.
func (p *plane) subscribe(kind schemas.EventType, signal chan<- struct{}) {
	_, err := p.stream.Conn().Subscribe(schemas.ProgressSubject("*"), func(m *nats.Msg) {
		if e := new(schemas.Event); json.Unmarshal(m.Data, e) == nil && e.Type == kind {
			signal <- struct{}{}
		}
	})
	check(p.b, err)
}

func inParallel(b *testing.B, n int, f func(i int) error) {
	var group errgroup.Group
	group.SetLimit(workers)
	for i := range n {
		group.Go(func() error { return f(i) })
	}
	check(b, group.Wait())
}
