package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/schemas"
)

var (
	owners = []string{"alice", "bob", "carol"}
	// Each owner uses the same keys, which must not limit another's tasks.
	concurrencyKeys = []schemas.Concurrency{{Key: "one", Limit: 1}, {Key: "two", Limit: 2}}
)

// Order is what decides when a task may start.
type Order struct {
	Owner       string              `json:",omitempty"`
	Priority    int                 `json:",omitempty"`
	Concurrency schemas.Concurrency `json:",omitzero"`
	// Delay is counted from its submission, which sets StartAt.
	Delay   time.Duration `json:",omitempty"`
	StartAt time.Time     `json:",omitzero"`
	// After is a task that must succeed first, and FilesFrom one that it also takes a file from.
	After, FilesFrom string `json:",omitempty"`
}

func (r *run) randomOrder(random *rand.Rand) Order {
	o := Order{Owner: draw(random, owners), Priority: draw(random, []int{-5, 0, 0, 5})}
	if random.IntN(8) == 0 {
		o.Delay = between(random, 100*time.Millisecond, r.longest(8*time.Second))
	}
	if random.IntN(5) == 0 {
		o.Concurrency = draw(random, concurrencyKeys)
	}
	// The newest are those that may not have ended yet.
	const newest = 8
	for _, earlier := range r.history.Tasks[max(0, len(r.history.Tasks)-newest):] {
		if earlier.Owner != o.Owner || earlier.Invalid || r.Brief && earlier.needs() != nil {
			continue
		}
		switch random.IntN(25) {
		case 0:
			o.After = earlier.ID
		case 1, 2:
			o.FilesFrom = earlier.ID
		}
	}
	return o
}

func (o Order) needs() (ids []string) {
	for _, id := range []string{o.After, o.FilesFrom} {
		if id != "" {
			ids = append(ids, id)
		}
	}
	return ids
}

func (o Order) applyTo(task *schemas.Task) {
	task.Owner, task.Priority, task.Concurrency, task.StartAt = o.Owner, o.Priority, o.Concurrency, o.StartAt
	if o.After != "" {
		task.After = []string{o.After}
	}
	if o.FilesFrom != "" {
		task.Files = map[string]schemas.File{worker.GivenPath: {Task: o.FilesFrom, Path: worker.StepsFile}}
	}
}

// awaitNeeds returns once the tasks that one names exist, since it would be refused before.
func (u *users) awaitNeeds(ctx context.Context, task *TaskHistory) error {
	for _, id := range task.needs() {
		if _, err := u.awaitAdmission(ctx, id); err != nil {
			return fmt.Errorf("%s, which it needs: %w", id, err)
		}
	}
	return nil
}
