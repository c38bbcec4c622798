// Command chaos runs tasks on a fleet under faults, and checks what happened.
// It builds what it runs, so start it in the checkout; `make chaos` does.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/loadtest/chaos"
)

func main() {
	log.SetFlags(0)
	var cfg chaos.Config
	flag.Uint64Var(&cfg.Seed, "seed", uint64(rand.Uint32()), "chooses the tasks and the faults; random by default")
	flag.IntVar(&cfg.Tasks, "tasks", 2000, "how many tasks to run")
	flag.IntVar(&cfg.Faults, "faults", 200, "how many faults to inject")
	flag.StringVar(&cfg.Driver, "driver", chaos.Simulated, "sim, or a driver of `rekindle runner`")
	flag.DurationVar(&cfg.Within, "within", 0, "end a run's faults after this long, even if some are left")
	runs := flag.Int("runs", 1, "how many such runs to make, each with the next seed")
	parallel := flag.Int("parallel", 1, "how many of the runs go side by side")
	flag.Parse()
	if err := runAll(cfg, *runs, *parallel); err != nil {
		log.Fatal("chaos: ", err)
	}
}

func runAll(cfg chaos.Config, runs, parallel int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if min(cfg.Tasks, runs, parallel) < 1 || cfg.Faults < 0 {
		return errors.New("-tasks, -runs and -parallel must be positive, and -faults not negative")
	}
	dir, err := os.MkdirTemp("", "rekindle-chaos-")
	if err != nil {
		return err
	}
	cfg.Programs, cfg.Crowded = filepath.Join(dir, "bin"), parallel > 1
	if err := chaos.Build(ctx, cfg.Programs); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(parallel)
	failures := make([]error, runs)
	for i := range runs {
		cfg := cfg
		cfg.Seed += uint64(i)
		cfg.Dir = filepath.Join(dir, fmt.Sprint(cfg.Seed))
		out := seedPrinter(cfg.Seed)
		cfg.Out = out
		group.Go(func() error {
			if err := run(ctx, cfg, out); err != nil {
				out.println(err)
				failures[i] = fmt.Errorf("seed %d failed; its logs are in %s", cfg.Seed, cfg.Dir)
			}
			return nil
		})
	}
	if err := errors.Join(group.Wait(), errors.Join(failures...)); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

func run(ctx context.Context, cfg chaos.Config, out seedPrinter) error {
	out.println(fmt.Sprintf("%d tasks and %d faults on driver %s, in %s", cfg.Tasks, cfg.Faults, cfg.Driver, cfg.Dir))
	history, err := chaos.Run(ctx, cfg)
	if err != nil {
		return err
	}
	out.println(history.Summary())
	violations := chaos.Check(history)
	for _, v := range violations {
		out.println(v)
	}
	if len(violations) > 0 {
		return fmt.Errorf("%d violations", len(violations))
	}
	out.println("no violation")
	return os.RemoveAll(cfg.Dir)
}

// seedPrinter begins each line with a run's seed.
type seedPrinter uint64

func (s seedPrinter) Write(text []byte) (int, error) {
	s.println(string(text))
	return len(text), nil
}

func (s seedPrinter) println(value any) {
	for line := range strings.Lines(strings.TrimSpace(fmt.Sprint(value)) + "\n") {
		fmt.Printf("seed %d: %s", s, line)
	}
}
