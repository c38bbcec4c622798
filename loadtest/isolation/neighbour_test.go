package isolation

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

// canary marks what no other task may see.
const canary = "canary-6512bd43d9ca"

// neighbourScript keeps something private in a file, in its environment and on a
// port. Then it takes a step whenever it is told to.
const neighbourScript = `set -e
echo "$PRIVATE" > private; sync
httpd -p 8080
test "$(wget -qO- "$(hostname -i):8080/private")" = "$PRIVATE"
while step=$(wget -qO- "$SITE/step") && [ "$step" != end ]; do
	echo "$step" | tee -a steps
	rekindle checkpoint "$step"
done
cat steps`

// neighbour is the well-behaved task, which runs beside all the others.
type neighbour struct {
	task
	orders chan string
	steps  []string
}

func (s *service) startNeighbour(t *testing.T) *neighbour {
	n := &neighbour{orders: make(chan string, 1)}
	s.pages.HandleFunc("/step", func(w http.ResponseWriter, r *http.Request) {
		select {
		case order := <-n.orders:
			_, _ = io.WriteString(w, order) // if it is lost, the step is missed
		case <-r.Context().Done():
		}
	})
	n.task = s.start(t, schemas.Task{ID: "neighbour", Queue: rogues, Env: map[string]string{"PRIVATE": canary}}, neighbourScript)
	n.step(t)
	return n
}

// step returns once the neighbour has used its network, disk and output, and made a checkpoint.
func (n *neighbour) step(t *testing.T) {
	t.Helper()
	n.steps = append(n.steps, t.Name())
	n.orders <- t.Name()
	task{t, n.client, n.id}.await("took a step", func(s schemas.Status) bool {
		return s.Checkpoint != nil && s.Checkpoint.Seq == int64(len(n.steps))
	})
}

// finish checks that it succeeds on its first attempt, with nothing lost.
func (n *neighbour) finish() {
	n.t.Helper()
	select {
	case n.orders <- "end":
	case <-rig.Context(n.t).Done():
	}
	n.expect(schemas.OutcomeSucceeded)
	want := strings.Repeat(fmt.Sprintln(strings.Join(n.steps, "\n")), 2)
	if got := n.output() + n.warnings(); got != want {
		n.t.Errorf("the neighbour reported:\n%s\nwant:\n%s", got, want)
	}
}
