// Command chaos-runner is `rekindle runner` on the simulated driver, whose every
// guest is the chaos worker. SIGUSR1 crashes one guest, and SIGUSR2 freezes one
// for a few seconds.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
)

func main() {
	var cfg runner.Config
	stores := jobs.Config{Log: slog.New(slog.NewTextHandler(os.Stderr, nil))}
	pflag.StringVar(&cfg.Name, "name", "", "")
	pflag.StringVar(&cfg.Dir, "dir", "", "")
	pflag.DurationVar(&cfg.Lease, "lease", 0, "")
	pflag.IntVar(&cfg.MaxVMs, "max-vms", 0, "")
	pflag.Var(&cfg.Memory, "memory", "")
	pflag.StringSliceVar(&cfg.LocalImages, "local-images", nil, "")
	pflag.StringVar(&stores.NATSURL, "nats-url", "", "")
	pflag.StringVar(&stores.RedisURL, "redis-url", "", "")
	authority := pflag.String("store-ca", "", "")
	keyFile := pflag.String("key-file", "", "")
	pflag.Parse()

	pem, err := os.ReadFile(*authority)
	if err != nil {
		log.Fatal("--store-ca: ", err)
	}
	if cfg.Key, err = os.ReadFile(*keyFile); err != nil {
		log.Fatal("--key-file: ", err)
	}
	trust := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	trust.RootCAs.AppendCertsFromPEM(pem)
	stores.TLS = func() *tls.Config { return trust }
	if err := run(stores, cfg); err != nil {
		log.Fatal(err)
	}
}

func run(stores jobs.Config, cfg runner.Config) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	driver := sim.New(func(g *sim.Guest) int { return worker.Run(guest{g}) })
	driver.Kind = "sim"
	faults := make(chan os.Signal, 1)
	signal.Notify(faults, syscall.SIGUSR1, syscall.SIGUSR2)
	go injectFaults(driver, faults)

	backend, err := jobs.Connect(ctx, stores)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, backend.Close()) }()
	r, err := runner.New(ctx, backend, driver, cfg)
	if err == nil {
		err = r.Run(ctx)
	}
	if left := len(driver.Machines()); left > 0 {
		err = errors.Join(err, fmt.Errorf("%d machines were never destroyed", left))
	}
	return err
}

func injectFaults(driver *sim.Driver, faults <-chan os.Signal) {
	for fault := range faults {
		switch machines := driver.Machines(); {
		case len(machines) == 0:
		case fault == syscall.SIGUSR1:
			machines[0].Crash()
		case machines[0].Pause() == nil:
			time.AfterFunc(3*time.Second, func() { _ = machines[0].Resume() }) // it cannot fail
		}
	}
}
