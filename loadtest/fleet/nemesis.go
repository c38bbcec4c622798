package fleet

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	// The lengths of faults straddle a short lease, and the Sentinels' timeout.
	shortestFault = 500 * time.Millisecond
	longestFault  = 8 * time.Second
	// healTimeout is how long a part may take to recover from a fault.
	healTimeout = 5 * time.Minute
)

// Fault is one planned fault.
type Fault struct {
	// Lasts is how long the damage stays.
	Lasts time.Duration

	kind  kind
	dice  int  // picks the victim
	lossy bool // a cut ends by dropping its connections
}

// Faults yields faults without end, the same ones for the same seed. They are
// dealt from a shuffled deck, which has one of each kind at its top.
func Faults(seed uint64) iter.Seq[Fault] {
	return func(yield func(Fault) bool) {
		random := rand.New(rand.NewPCG(seed, 0))
		for {
			for _, k := range deck(random) {
				lasts := shortestFault + time.Duration(random.Int64N(int64(longestFault-shortestFault)))
				if !yield(Fault{Lasts: lasts.Round(time.Millisecond), kind: k, dice: random.Int(), lossy: random.IntN(2) == 0}) {
					return
				}
			}
		}
	}
}

func deck(random *rand.Rand) []kind {
	top, rest := slices.Clone(kinds), []kind{}
	for _, k := range kinds {
		rest = append(rest, slices.Repeat([]kind{k}, k.weight-1)...)
	}
	for _, cards := range [][]kind{top, rest} {
		random.Shuffle(len(cards), func(i, j int) { cards[i], cards[j] = cards[j], cards[i] })
	}
	return append(top, rest...)
}

// Injury is a fault as it happened.
type Injury struct {
	Kind, Victim  string
	Began, Healed time.Time
}

// Nemesis injects faults into a fleet: up to two at once, in different parts.
type Nemesis struct {
	// Spared may be frozen and cut off, but are never killed or drained.
	Spared []*Node
	// OnHealed, if set, hears of each fault once it is over, one at a time.
	OnHealed func(Injury)

	fleet    *Fleet
	hands    chan struct{}
	parts    [parts]sync.Mutex
	striking sync.WaitGroup

	mu       sync.Mutex
	injuries []Injury
	err      error
}

// Nemesis returns an injector of faults. Use one at a time.
func (f *Fleet) Nemesis() *Nemesis { return &Nemesis{fleet: f, hands: make(chan struct{}, 2)} }

// Inject waits for the fault's turn, and returns as it begins. An error says
// that the fleet did not recover from an earlier one.
func (n *Nemesis) Inject(ctx context.Context, fault Fault) error {
	n.parts[fault.kind.part].Lock()
	n.hands <- struct{}{}
	n.striking.Go(func() {
		defer n.parts[fault.kind.part].Unlock()
		defer func() { <-n.hands }()
		injury, err := n.inflict(ctx, fault)
		n.mu.Lock()
		defer n.mu.Unlock()
		if err != nil {
			n.err = errors.Join(n.err, fmt.Errorf("recover from %q: %w", injury.Kind, err))
		}
		if n.injuries = append(n.injuries, injury); n.OnHealed != nil {
			n.OnHealed(injury)
		}
	})
	n.mu.Lock()
	defer n.mu.Unlock()
	return errors.Join(n.err, ctx.Err())
}

func (n *Nemesis) inflict(ctx context.Context, fault Fault) (injury Injury, err error) {
	ctx, cancel := context.WithTimeout(ctx, healTimeout)
	defer cancel()
	injury = Injury{Kind: fault.kind.name, Began: time.Now()}
	defer func() { injury.Healed = time.Now() }()
	s := &strike{Fault: fault, ctx: ctx, fleet: n.fleet, spared: n.Spared}
	victim, err := fault.kind.victim(s)
	if err != nil {
		return injury, err
	}
	injury.Victim = victim.Name
	switch err := fault.kind.strike(s, victim); {
	case err != nil:
		return injury, err
	case fault.kind.part == natsCluster:
		return injury, n.fleet.awaitNATS(ctx)
	case fault.kind.part == redisGroup:
		return injury, n.fleet.AwaitRedis(ctx)
	}
	return injury, nil
}

// Wait returns all faults, once the last is over.
func (n *Nemesis) Wait() ([]Injury, error) {
	n.striking.Wait()
	return n.injuries, n.err
}

func (i Injury) String() string {
	return fmt.Sprintf("%s %s (%s), healed after %.1fs", i.Began.Format(time.TimeOnly), i.Kind, i.Victim, i.Healed.Sub(i.Began).Seconds())
}
