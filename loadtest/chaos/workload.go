package chaos

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Every task has the same ceiling, so that one template serves all.
const (
	taskMemory    = 32 * schemas.MiB
	taskMaxMemory = 4 * taskMemory
)

// What a task's traits are drawn from. The zero behaviours just succeed.
var (
	behaviours        = [10]worker.Behaviour{worker.Fails, worker.Flakes, worker.Overflows, worker.Hangs, worker.Grows, worker.Grows, worker.Grows}
	checkpointStrides = []int{0, 0, 1, 3}
	growths           = []schemas.Size{40 * schemas.MiB, 100 * schemas.MiB, 100 * schemas.MiB} // one doubling, or two
	snapshotIntervals = []schemas.Interval{
		schemas.Off, schemas.DefaultSnapshotEvery,
		schemas.Interval(500 * time.Millisecond), schemas.Interval(time.Second), schemas.Interval(time.Second), schemas.Interval(2 * time.Second),
	}
)

func draw[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// randomTask draws the next task.
func (r *run) randomTask(random *rand.Rand) *TaskHistory {
	plan := worker.Plan{
		Steps: 3 + random.IntN(4), Pause: between(random, 20*time.Millisecond, 800*time.Millisecond),
		CheckpointEvery: draw(random, checkpointStrides), Behaviour: draw(random, behaviours[:]),
	}
	if r.Driver != Simulated {
		plan.Pause *= 4 // so that a task outlasts a real snapshot
	}
	plan.At = 1 + random.IntN(plan.Steps-1)
	switch plan.Behaviour {
	case worker.Grows:
		plan.Needs = int(draw(random, growths))
	case worker.Overflows:
		plan.Needs = int(taskMaxMemory + taskMemory)
	}
	scenario := Scenario{Plan: plan, SnapshotEvery: draw(random, snapshotIntervals), OverNATS: random.IntN(2) == 0, Follow: random.IntN(8) == 0}
	scenario.Invalid = scenario.OverNATS && random.IntN(25) == 0
	// A task that would end by itself races its cancellation.
	if plan.Behaviour == worker.Hangs || random.IntN(20) == 0 {
		scenario.CancelAfter = between(random, time.Millisecond, 6*time.Second)
	}
	if random.IntN(8) == 0 && !scenario.Invalid {
		r.makeParent(random, &scenario)
	}
	scenario.Order, scenario.Webhook = r.randomOrder(random), random.IntN(3) == 0
	if r.Driver != Simulated {
		scenario.CancelAfter *= 10
	}
	return r.open(scenario)
}

// open gives a scenario a task ID, and starts its history.
func (r *run) open(scenario Scenario) *TaskHistory {
	scenario.ID = fmt.Sprintf("task-%d", len(r.history.Tasks)+1)
	scenario.Plan.Recorder = r.recorderAddress()
	task := &TaskHistory{Scenario: scenario}
	r.recorder.cues.add(scenario)
	r.history.Tasks = append(r.history.Tasks, task)
	return task
}

// recorderAddress is the one that guests use.
func (r *run) recorderAddress() string {
	host := network.HostName
	if r.Driver == Simulated {
		host = "127.0.0.1"
	}
	return fmt.Sprintf("%s:%d", host, r.recorder.port())
}

func (r *run) spec(scenario Scenario) schemas.Task {
	input, _ := json.Marshal(scenario.Plan) // plain values
	task := schemas.Task{
		ID: scenario.ID, Image: "oci:" + imageDir(r.Programs), Input: input,
		Memory: taskMemory, MaxMemory: taskMaxMemory, SnapshotEvery: scenario.SnapshotEvery, Disk: 256 * schemas.MiB,
		RetryOnExit: schemas.ExitCodes{Codes: []int{worker.FlakeCode}},
		Network:     schemas.Network{Allow: []string{scenario.Plan.Recorder}},
	}
	if scenario.applyTo(&task); scenario.Webhook {
		task.Webhook = r.receiver.URL
	}
	if scenario.Invalid {
		task.Image = ""
	}
	return task
}

// Scenario is what a user means to do with a task.
type Scenario struct {
	ID            string
	Plan          worker.Plan
	SnapshotEvery schemas.Interval `json:",omitempty"`
	// OverNATS publishes it instead of posting it, and Invalid then makes it invalid.
	OverNATS, Invalid bool
	// Follow streams its events and output.
	Follow bool
	// CancelAfter is counted from its submission. Zero is never.
	CancelAfter time.Duration
	Order
	Webhook bool
	Signals []Signal `json:",omitempty"`
	// Parent is the task that has spawned it.
	Parent string `json:",omitempty"`
}
