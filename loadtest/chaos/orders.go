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

// taskMemory is too little for a worker that hoards, and twice it is enough.
const taskMemory = 64 * schemas.MiB

// troubles gives each trouble to one task in ten.
var troubles = [10]worker.Trouble{worker.Fails, worker.Flakes, worker.Hoards, worker.Lingers}

// newAccount draws the next task.
func (r *run) newAccount(random *rand.Rand) *Account {
	plan := worker.Plan{
		Steps: 3 + random.IntN(4), Pause: between(random, 20*time.Millisecond, 800*time.Millisecond),
		Trouble: troubles[random.IntN(len(troubles))],
	}
	plan.At = 1 + random.IntN(plan.Steps-1)
	order := Order{Plan: plan, OverNATS: random.IntN(2) == 0, Follow: random.IntN(8) == 0}
	order.Invalid = order.OverNATS && random.IntN(25) == 0
	// A task that would end by itself races its cancellation.
	if plan.Trouble == worker.Lingers || random.IntN(20) == 0 {
		order.CancelAfter = between(random, time.Millisecond, 6*time.Second)
	}
	if r.Driver != Simulated {
		order.CancelAfter *= 10
	}
	return r.open(order)
}

// open names an order, and starts its account.
func (r *run) open(order Order) *Account {
	host := network.HostName
	if r.Driver == Simulated {
		host = "127.0.0.1"
	}
	order.ID = fmt.Sprintf("task-%d", len(r.history.Tasks)+1)
	order.Plan.Witness = fmt.Sprintf("%s:%d", host, r.witness.port())
	a := &Account{Order: order}
	r.history.Tasks = append(r.history.Tasks, a)
	return a
}

func (r *run) spec(order Order) schemas.Task {
	input, _ := json.Marshal(order.Plan) // plain values
	task := schemas.Task{
		ID: order.ID, Image: "oci:" + imageDir(r.Programs), Input: input,
		Memory: taskMemory, Disk: 256 * schemas.MiB,
		RetryOnExit: schemas.ExitCodes{Codes: []int{worker.FlakeCode}},
		Network:     schemas.Network{Allow: []string{order.Plan.Witness}},
	}
	if order.Invalid {
		task.Image = ""
	}
	return task
}
