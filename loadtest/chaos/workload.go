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

// taskMemory is too little for a worker that allocates, and twice it is enough.
const taskMemory = 64 * schemas.MiB

// behaviours gives each misbehaviour to one task in ten.
var behaviours = [10]worker.Behaviour{worker.Fails, worker.Flakes, worker.Allocates, worker.Hangs}

// randomTask draws the next task.
func (r *run) randomTask(random *rand.Rand) *TaskHistory {
	plan := worker.Plan{
		Steps: 3 + random.IntN(4), Pause: between(random, 20*time.Millisecond, 800*time.Millisecond),
		Behaviour: behaviours[random.IntN(len(behaviours))],
	}
	plan.At = 1 + random.IntN(plan.Steps-1)
	scenario := Scenario{Plan: plan, OverNATS: random.IntN(2) == 0, Follow: random.IntN(8) == 0}
	scenario.Invalid = scenario.OverNATS && random.IntN(25) == 0
	// A task that would end by itself races its cancellation.
	if plan.Behaviour == worker.Hangs || random.IntN(20) == 0 {
		scenario.CancelAfter = between(random, time.Millisecond, 6*time.Second)
	}
	if r.Driver != Simulated {
		scenario.CancelAfter *= 10
	}
	return r.open(scenario)
}

// open gives a scenario a task ID, and starts its history.
func (r *run) open(scenario Scenario) *TaskHistory {
	host := network.HostName
	if r.Driver == Simulated {
		host = "127.0.0.1"
	}
	scenario.ID = fmt.Sprintf("task-%d", len(r.history.Tasks)+1)
	scenario.Plan.Recorder = fmt.Sprintf("%s:%d", host, r.recorder.port())
	task := &TaskHistory{Scenario: scenario}
	r.history.Tasks = append(r.history.Tasks, task)
	return task
}

func (r *run) spec(scenario Scenario) schemas.Task {
	input, _ := json.Marshal(scenario.Plan) // plain values
	task := schemas.Task{
		ID: scenario.ID, Image: "oci:" + imageDir(r.Programs), Input: input,
		Memory: taskMemory, Disk: 256 * schemas.MiB,
		RetryOnExit: schemas.ExitCodes{Codes: []int{worker.FlakeCode}},
		Network:     schemas.Network{Allow: []string{scenario.Plan.Recorder}},
	}
	if scenario.Invalid {
		task.Image = ""
	}
	return task
}

// Scenario is what a user means to do with a task.
type Scenario struct {
	ID   string
	Plan worker.Plan
	// OverNATS publishes it instead of posting it, and Invalid then makes it invalid.
	OverNATS, Invalid bool
	// Follow streams its events and output.
	Follow bool
	// CancelAfter is counted from its submission. Zero is never.
	CancelAfter time.Duration
}
