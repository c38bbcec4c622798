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
	// hostFaultFactor stretches the loss of a host, so that the others often get to work without it.
	hostFaultFactor = 2
	// healTimeout is how long a part may take to recover from a fault.
	healTimeout = 5 * time.Minute
)

// Fault is one planned fault.
type Fault struct {
	// Duration is how long the damage stays.
	Duration time.Duration

	kind        kind
	victimIndex int  // picks the victim
	lossy       bool // a cut ends by dropping its connections
}

// Faults yields faults without end, the same ones for the same seed. They are
// drawn in shuffled rounds, each of which starts with one of every kind.
func Faults(seed uint64) iter.Seq[Fault] {
	return func(yield func(Fault) bool) {
		random := rand.New(rand.NewPCG(seed, 0))
		for {
			for _, k := range shuffledKinds(random) {
				duration := shortestFault + time.Duration(random.Int64N(int64(longestFault-shortestFault)))
				if k.part == wholeHost {
					duration *= hostFaultFactor
				}
				if !yield(Fault{Duration: duration.Round(time.Millisecond), kind: k, victimIndex: random.Int(), lossy: random.IntN(2) == 0}) {
					return
				}
			}
		}
	}
}

func shuffledKinds(random *rand.Rand) []kind {
	first, rest := slices.Clone(kinds), []kind{}
	for _, k := range kinds {
		rest = append(rest, slices.Repeat([]kind{k}, k.weight-1)...)
	}
	for _, list := range [][]kind{first, rest} {
		random.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	}
	return append(first, rest...)
}

// Injection is a fault as it happened.
type Injection struct {
	Kind, Victim string
	// AimedAt is what its victim was doing, if [Nemesis.Aim] chose that.
	AimedAt       string `json:",omitempty"`
	Began, Healed time.Time
}

// Nemesis injects faults into a fleet: up to two at once, in different parts, or the loss of a host alone.
type Nemesis struct {
	// Spared may be frozen and cut off, but are never killed or drained.
	Spared []*Node
	// OnHealed, if set, is called for each fault once it is over, one at a time.
	OnHealed func(Injection)
	// Aim, if set, is called just before each fault of a runner, one at a time. It may wait for a
	// moment to strike. It names the victim and what that is doing, or returns "" to leave it to chance.
	Aim func(context.Context) (runner, doing string)

	fleet  *Fleet
	slots  chan struct{}
	parts  [wholeHost]sync.Mutex
	active sync.WaitGroup

	mu   sync.Mutex
	done []Injection
	err  error
}

// Nemesis returns an injector of faults. Use one at a time.
func (f *Fleet) Nemesis() *Nemesis { return &Nemesis{fleet: f, slots: make(chan struct{}, 2)} }

// Inject waits for the fault's turn, and returns as it begins. An error says
// that the fleet did not recover from an earlier one.
func (n *Nemesis) Inject(ctx context.Context, fault Fault) error {
	parts := n.parts[:]
	if p := fault.kind.part; p != wholeHost {
		parts = parts[p : p+1]
	}
	for i := range parts {
		parts[i].Lock()
	}
	n.slots <- struct{}{}
	n.active.Go(func() {
		defer func() {
			for i := range parts {
				parts[i].Unlock()
			}
		}()
		defer func() { <-n.slots }()
		injection, err := n.inject(ctx, fault)
		n.mu.Lock()
		defer n.mu.Unlock()
		if err != nil {
			n.err = errors.Join(n.err, fmt.Errorf("recover from %q: %w", injection.Kind, err))
		}
		if n.done = append(n.done, injection); n.OnHealed != nil {
			n.OnHealed(injection)
		}
	})
	n.mu.Lock()
	defer n.mu.Unlock()
	return errors.Join(n.err, ctx.Err())
}

func (n *Nemesis) inject(ctx context.Context, fault Fault) (injection Injection, err error) {
	ctx, cancel := context.WithTimeout(ctx, healTimeout)
	defer cancel()
	a := &activeFault{Fault: fault, ctx: ctx, fleet: n.fleet, spared: n.Spared}
	if fault.kind.part == runners && n.Aim != nil {
		var name string
		name, injection.AimedAt = n.Aim(ctx)
		a.target = n.fleet.Runner(name)
	}
	injection.Kind, injection.Began = fault.kind.name, time.Now()
	defer func() { injection.Healed = time.Now() }()
	victim, err := fault.kind.victim(a)
	if err != nil {
		return injection, err
	}
	if injection.Victim = victim.Name; fault.kind.part == wholeHost {
		injection.Victim = "the host of " + victim.Name
	}
	switch err := fault.kind.inject(a, victim); {
	case err != nil:
		return injection, err
	case fault.kind.part == natsCluster:
		return injection, n.fleet.awaitNATS(ctx)
	case fault.kind.part == redisGroup:
		return injection, n.fleet.AwaitRedis(ctx)
	case fault.kind.part == wholeHost:
		return injection, n.fleet.AwaitStores(ctx)
	}
	return injection, nil
}

// Wait returns all faults, once the last is over.
func (n *Nemesis) Wait() ([]Injection, error) {
	n.active.Wait()
	return n.done, n.err
}

func (i Injection) String() string {
	victim := i.Victim
	if i.AimedAt != "" {
		victim += ", during a " + i.AimedAt
	}
	return fmt.Sprintf("%s %s (%s), healed after %.1fs", i.Began.Format(time.TimeOnly), i.Kind, victim, i.Healed.Sub(i.Began).Seconds())
}
