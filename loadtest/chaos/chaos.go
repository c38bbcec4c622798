package chaos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/fleet"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Simulated is the Driver whose guests are Go functions.
const Simulated = "sim"

// waitTimeout bounds each wait on a fleet that has no fault left.
const waitTimeout = 5 * time.Minute

// Config describes a run.
type Config struct {
	// Seed chooses the tasks and the faults, but not how they interleave.
	Seed          uint64
	Tasks, Faults int
	// Within, if set, ends the faults and the submissions early once the run has lasted that long.
	Within time.Duration
	// Brief keeps the tasks' own waits short, so that the run ends soon after its last fault.
	Brief bool
	// Crowded says that other fleets share the machine, which can then hold up a schedule for seconds.
	Crowded bool
	// AsInTheGuide has three servers, and the lease and the timeouts of docs/fleet.md.
	AsInTheGuide bool
	// Driver is Simulated, or a driver of `rekindle runner`.
	Driver string
	// Programs is the folder that Build has filled.
	Programs string
	// Dir takes the fleet's data and logs, and history.json.
	Dir string
	// Out gets a line for each fault.
	Out io.Writer
}

// Build compiles the programs of a run into dir, and makes the worker's image there.
func Build(ctx context.Context, dir string) error {
	const commands = fleet.Module + "loadtest/chaos/cmd/"
	own := []string{commands + "chaos-runner", commands + "chaos-worker", fleet.Module + "jobs/research/mkimage"}
	if err := fleet.Build(ctx, dir, append(own, fleet.Programs...)...); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, filepath.Join(dir, "mkimage"), filepath.Join(dir, "chaos-worker"), imageDir(dir))
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("make the worker's image: %w: %s", err, out)
	}
	return nil
}

func imageDir(programs string) string { return filepath.Join(programs, "image") }

// Run carries out a run. An error means that it could not; whether the promises
// held is for [Check] to say.
func Run(ctx context.Context, cfg Config) (*History, error) {
	r, err := start(ctx, cfg, filepath.Join(cfg.Programs, "chaos-runner"))
	if err != nil {
		return nil, err
	}
	if err := r.runWorkload(ctx); err != nil {
		return nil, errors.Join(err, r.close())
	}
	return r.finish(ctx)
}

// run is a fleet with its users and its recorder.
type run struct {
	Config
	fleet    *fleet.Fleet
	api      *client.Client
	js       jetstream.JetStream
	recorder *recorder
	receiver *receiver
	history  *History
	users    *users
}

func start(ctx context.Context, cfg Config, simulatedRunner string) (_ *run, err error) {
	r := &run{Config: cfg, history: &History{Seed: cfg.Seed, Driver: cfg.Driver, Began: time.Now()}}
	if r.history.RunnerMemory = int64(taskMaxMemory); cfg.Driver == Simulated {
		r.history.RunnerMemory *= 5
	}
	if r.recorder, err = newRecorder(); err != nil {
		return nil, err
	}
	r.receiver = newReceiver(cfg.Brief)
	starting, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	if r.fleet, err = fleet.Start(starting, r.fleetConfig(simulatedRunner)); err != nil {
		r.receiver.Close()
		return nil, errors.Join(err, r.recorder.close())
	}
	r.users = newUsers(ctx, r)
	if r.api, err = r.fleet.Client(); err == nil {
		r.js, err = r.fleet.JetStream()
	}
	if err == nil {
		err = r.recorder.subscribe(r.js.Conn())
	}
	if err != nil {
		return nil, errors.Join(err, r.close())
	}
	return r, nil
}

// fleetConfig has a lease that about half of the faults outlast, and runners
// so small that a task which grows often has to move.
func (r *run) fleetConfig(simulatedRunner string) fleet.Config {
	cfg := fleet.Config{Dir: r.Dir, Programs: r.Programs, Servers: 2, Runners: 3, Simulated: r.Driver == Simulated}
	cfg.ServerFlags = []string{"--allow-net", r.receiver.Listener.Addr().String()}
	cfg.Runner = []string{simulatedRunner, "--max-vms", "16"}
	if !cfg.Simulated {
		cfg.Runner = []string{
			filepath.Join(r.Programs, "rekindle"), "runner", "--driver", r.Driver, "--templates", filepath.Join(r.Dir, "templates"),
			"--max-vms", "2", "--allow-net", fmt.Sprintf("127.0.0.1/32:%d", r.recorder.port()),
		}
	}
	lease := 3 * time.Second
	if cfg.AsInTheGuide = r.AsInTheGuide; r.AsInTheGuide {
		cfg.Servers, lease = 3, runner.DefaultLease
	}
	cfg.Runner = append(cfg.Runner, "--memory", schemas.Size(r.history.RunnerMemory).String(), "--lease", lease.String(), "--local-images", r.Programs)
	return cfg
}

// runWorkload injects the faults, and spreads the tasks evenly between them.
func (r *run) runWorkload(ctx context.Context) error {
	if err := errors.Join(r.receiver.fetchSecrets(ctx, r.api), r.startSchedules(ctx)); err != nil {
		return err
	}
	random, nemesis := rand.New(rand.NewPCG(r.Seed, 1)), r.fleet.Nemesis()
	nemesis.OnHealed = func(i fleet.Injection) {
		_, _ = fmt.Fprintf(r.Out, "%s; %d tasks have ended\n", i, r.users.ended.Load()) // progress output only
	}
	timeout := 2 * time.Second
	if r.Driver != Simulated {
		timeout *= 5
	}
	nemesis.Aim = r.recorder.cues.aim(timeout)
	var err error
	injected := 0
	for fault := range fleet.Faults(r.Seed) {
		for due := r.Tasks * (injected + 1) / (r.Faults + 1); len(r.history.Tasks) < due; {
			r.users.launch(r.randomTask(random))
		}
		if injected++; injected > r.Faults || r.Within > 0 && time.Since(r.history.Began) > r.Within {
			break
		}
		fleet.Sleep(ctx, between(random, 300*time.Millisecond, 1500*time.Millisecond))
		if nemesis.Inject(ctx, fault) != nil {
			break
		}
	}
	if r.history.Faults, err = nemesis.Wait(); err == nil {
		err = r.stopSchedules(ctx)
	}
	return errors.Join(err, ctx.Err())
}

// finish waits for the tasks to end, records their final state, and closes the run.
func (r *run) finish(ctx context.Context) (*History, error) {
	r.users.wait()
	r.history.Ended = time.Now()
	r.recordLeaks(ctx, r.fleet.AwaitIdle)
	err := r.inspect(ctx)
	// After a violation, leave the stores as they are for debugging.
	if err == nil && len(Check(r.history)) == 0 {
		err = r.removeAll(ctx)
		r.recordLeaks(ctx, r.fleet.AwaitEmpty)
	}
	err = errors.Join(err, ctx.Err(), r.close())
	r.history.Incidents = r.fleet.Incidents()
	return r.history, errors.Join(err, r.history.save(filepath.Join(r.Dir, "history.json")))
}

// recordLeaks records what is still left when await gives up.
func (r *run) recordLeaks(ctx context.Context, await func(context.Context) error) {
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	if err := await(ctx); err != nil {
		r.history.Leaks = append(r.history.Leaks, err.Error())
	}
}

func (r *run) close() error {
	defer r.receiver.Close()
	r.users.stop()
	if r.js != nil {
		r.js.Conn().Close()
	}
	return errors.Join(r.fleet.Close(), r.recorder.close())
}

// longest returns the bound of one of a task's waits, which is less in a brief run.
func (r *run) longest(d time.Duration) time.Duration {
	if r.Brief {
		return d / 8
	}
	return d
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return (least + time.Duration(random.Int64N(int64(most-least)))).Round(time.Millisecond)
}
