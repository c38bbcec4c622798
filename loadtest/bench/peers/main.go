// Command peers runs one durable job engine for the queue's benchmark: its server, a
// publisher and a worker. It is a module of its own, so that Rekindle's depends on neither engine.
//
//	peers temporal|river DIR
//
// It writes 'r' once it is ready. Each byte that it reads publishes a job, and it writes 's' as one
// starts and 'f' as one finishes. It ends with its input.
package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// workers is how many jobs run at once, and how many are published at once.
const workers = 32

// payload is about the size of the benchmark's task.
const payload = `{"image":"oci:/tmp/BenchmarkQueue0000000000/000","memory":"128MiB"}`

// An engine starts in a folder, and runs until its context ends.
type engine func(ctx context.Context, dir string) (publish func() error, _ error)

func main() {
	log.SetFlags(0)
	engines := map[string]engine{"temporal": startTemporal, "river": startRiver}
	if len(os.Args) != 3 || engines[os.Args[1]] == nil {
		log.Fatal("usage: peers temporal|river DIR")
	}
	if err := run(engines[os.Args[1]], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(start engine, dir string) error {
	publish, err := start(context.Background(), dir)
	if err != nil {
		return err
	}
	say('r')
	publishing, failed := errgroup.WithContext(context.Background())
	publishing.SetLimit(workers)
	for input := bufio.NewReader(os.Stdin); failed.Err() == nil; publishing.Go(publish) {
		if _, err := input.ReadByte(); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
	}
	return publishing.Wait()
}

func say(signal byte) {
	if _, err := os.Stdout.Write([]byte{signal}); err != nil {
		log.Fatal(err)
	}
}

// server is a command that ends with this program.
func server(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	return cmd
}

// awaitServer tries for a minute.
func awaitServer(try func() error) (err error) {
	for range 600 {
		if err = try(); err == nil {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	return err
}
