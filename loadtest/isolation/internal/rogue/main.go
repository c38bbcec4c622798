// Command rogue misbehaves inside a test's VM, in the ways that a shell cannot.
package main

import (
	"errors"
	"fmt"
	"os"
	"time"
)

const apiSocket = "/run/rekindle/api.sock"

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "rogue:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	// Anywhere else, process 1 is not ours to tamper with.
	if _, err := os.Stat(apiSocket); err != nil || os.Getenv("REKINDLE_TASK_ID") == "" {
		return errors.New("this program runs only as a task")
	}
	if len(args) > 0 && args[0] == "call" {
		call(args[1:])
		return nil
	}
	acts := map[string]func() error{
		"flood": flood, "connect": connect, "stop-init": stopInit, "garbage": sendGarbage, "huge-frame": sendHugeFrame,
	}
	if len(args) != 1 || acts[args[0]] == nil {
		return fmt.Errorf("no such act: %q", args)
	}
	if err := acts[args[0]](); err != nil {
		return err
	}
	time.Sleep(time.Hour) // what it holds stays held until the VM ends
	return nil
}
