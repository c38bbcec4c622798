package ledger_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
)

// Whatever is submitted, recalled and cancelled meanwhile, each task is offered, and no owner gets two turns ahead of one that waits.
func TestALineIsFairAndLosesNothing(t *testing.T) {
	f, random := open(t), rand.New(rand.NewPCG(17, 1))
	var (
		waiting = map[string]*ledger.Entry{}
		offer   *ledger.Entry
		// passed counts, for each owner who waits, the turns of each other owner.
		passed = map[string]map[string]int{}
	)
	room := ledger.Fleet{}.Room("default")
	for step := 0; step < 400 || len(waiting) > 0; step++ {
		if step < 400 && random.IntN(5) < 3 {
			task := spec(fmt.Sprint("t", step))
			task.Owner, task.Priority = fmt.Sprint("owner", random.IntN(1+random.IntN(4))), random.IntN(3)
			if waiting[task.ID] = f.admit(task); waiting[task.ID].OfferNow {
				offer = waiting[task.ID]
			}
			if random.IntN(10) == 0 {
				must(f.Cancel(f.ctx, &waiting[task.ID].Record))
				delete(waiting, task.ID)
			}
			continue
		}
		if offered := must(f.Fill(f.ctx, "default", room)); offered != nil {
			offer = offered[0]
		}
		if len(waiting) == 0 {
			continue
		}
		by := claimant(offer, time.Hour)
		by.InTurn = true
		must(f.Claim(f.ctx, offer.Ticket(), by))
		delete(waiting, offer.ID)

		next := map[string]map[string]int{}
		for _, task := range waiting {
			if next[task.Owner] = passed[task.Owner]; task.Owner == offer.Owner || passed[task.Owner] == nil {
				next[task.Owner] = map[string]int{}
			}
		}
		for owner, turns := range next {
			if owner != offer.Owner {
				turns[offer.Owner]++
			}
			if turns[offer.Owner] > 2 {
				t.Fatalf("at step %d, %s has had three turns while %s waited", step, offer.Owner, owner)
			}
		}
		passed = next
	}
	if ids, err := f.Offers(f.ctx, "default"); len(ids) > 0 || len(must(f.Fill(f.ctx, "default", room))) > 0 {
		t.Errorf("%v are still on offer, %v", ids, err)
	}
}
