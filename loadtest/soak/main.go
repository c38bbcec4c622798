// Command soak runs the research job in real VMs, round after round, on a fleet
// under faults. It fails if a report is wrong, if anything is left behind, or if
// a long-lived daemon grows. It builds what it runs, so start it in the checkout;
// `make soak` does.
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
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/fleet"
	"github.com/rekindle-vm/rekindle/runner/driver"
)

// waitTimeout bounds each wait on a fleet that has no fault left.
const waitTimeout = 5 * time.Minute

type config struct {
	seed                uint64
	duration, gap, rest time.Duration
	driver, dir         string
}

func main() {
	log.SetFlags(0)
	var cfg config
	flag.Uint64Var(&cfg.seed, "seed", uint64(rand.Uint32()), "chooses the faults; random by default")
	flag.DurationVar(&cfg.duration, "duration", 2*time.Hour, "how long to inject faults")
	flag.DurationVar(&cfg.gap, "gap", 15*time.Second, "the time between faults")
	flag.DurationVar(&cfg.rest, "rest", 0, "the time between rounds, to spare a shared machine")
	flag.StringVar(&cfg.driver, "driver", "qemu-tcg", "a driver of `rekindle runner`")
	flag.Parse()
	if err := run(cfg); err != nil {
		log.Fatal("soak: ", err)
	}
}

func run(cfg config) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if shortest := fewestSamples * sampleEvery; cfg.duration < shortest {
		return fmt.Errorf("-duration: %s shows no trend: use %s or more", cfg.duration, shortest)
	}
	data, err := driver.DataDir()
	if err != nil {
		return err
	}
	if cfg.dir, err = os.MkdirTemp("", "rekindle-soak-"); err != nil {
		return err
	}
	fmt.Printf("seed %d: %s on driver %s, in %s\n", cfg.seed, cfg.duration, cfg.driver, cfg.dir)
	f, err := startFleet(ctx, cfg, data)
	if err != nil {
		return err
	}
	err = errors.Join(soak(ctx, cfg, f, "oci:"+filepath.Join(data, "research")), f.Close())
	for _, incident := range f.Incidents() {
		err = errors.Join(err, errors.New(incident))
	}
	if err != nil {
		return fmt.Errorf("%w\nthe logs are in %s", err, cfg.dir)
	}
	fmt.Println("every report is right, nothing is left behind, and memory is flat")
	return os.RemoveAll(cfg.dir)
}

func startFleet(ctx context.Context, cfg config, data string) (*fleet.Fleet, error) {
	programs := filepath.Join(cfg.dir, "bin")
	if err := fleet.Build(ctx, programs, fleet.Programs...); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	// Each round's sites have fresh ports, and its tasks ask for those alone.
	return fleet.Start(ctx, fleet.Config{Dir: cfg.dir, Programs: programs, Servers: 2, Runners: 2, Runner: []string{
		filepath.Join(programs, "rekindle"), "runner", "--driver", cfg.driver, "--max-vms", "1", "--memory", "1GiB",
		"--templates", filepath.Join(cfg.dir, "templates"), "--local-images", data, "--allow-net", "127.0.0.1/32",
	}})
}
