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
	"syscall"

	"github.com/rekindle-vm/rekindle/loadtest/chaos"
)

func main() {
	log.SetFlags(0)
	cfg := chaos.Config{Out: os.Stdout}
	flag.Uint64Var(&cfg.Seed, "seed", uint64(rand.Uint32()), "chooses the tasks and the faults; random by default")
	flag.IntVar(&cfg.Tasks, "tasks", 2000, "how many tasks to run")
	flag.IntVar(&cfg.Faults, "faults", 200, "how many faults to inject")
	flag.StringVar(&cfg.Driver, "driver", chaos.Simulated, "sim, or a driver of `rekindle runner`")
	flag.Parse()
	if err := run(cfg); err != nil {
		log.Fatal("chaos: ", err)
	}
}

func run(cfg chaos.Config) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if cfg.Tasks < 1 || cfg.Faults < 0 {
		return errors.New("-tasks must be positive, and -faults not negative")
	}
	if cfg.Dir, err = os.MkdirTemp("", "rekindle-chaos-"); err != nil {
		return err
	}
	cfg.Programs = filepath.Join(cfg.Dir, "bin")
	fmt.Printf("seed %d: %d tasks and %d faults on driver %s, in %s\n", cfg.Seed, cfg.Tasks, cfg.Faults, cfg.Driver, cfg.Dir)
	if err := chaos.Build(ctx, cfg.Programs); err != nil {
		return err
	}
	history, err := chaos.Run(ctx, cfg)
	if err != nil {
		return fmt.Errorf("%w\nthe logs are in %s", err, cfg.Dir)
	}
	fmt.Print(history.Summary())
	violations := chaos.Check(history)
	for _, v := range violations {
		fmt.Println(v)
	}
	if len(violations) > 0 {
		return fmt.Errorf("%d violations; the history and the logs are in %s", len(violations), cfg.Dir)
	}
	fmt.Println("no violation")
	return os.RemoveAll(cfg.Dir)
}
