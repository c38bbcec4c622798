// Command rekindle-research reads web pages and reports on them, inside a
// Rekindle task. It takes URLs from its arguments or from the task's input.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/rekindle-vm/rekindle/jobs/research"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "rekindle-research:", err)
		os.Exit(1)
	}
}

func run() error {
	attempt, err := strconv.Atoi(os.Getenv("REKINDLE_ATTEMPT"))
	if err != nil {
		return errors.New("REKINDLE_ATTEMPT is not set: this program runs inside a task, as `rekindle run IMAGE URL...`")
	}
	return research.Run(context.Background(), research.Config{
		URLs:      os.Args[1:],
		RunDir:    "/run/rekindle",
		Workspace: "/workspace",
		Attempt:   attempt,
		Log:       os.Stdout,
	})
}
