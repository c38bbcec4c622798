package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

// With `rekindle dev` running, this runs a local script in a microVM, shows its
// progress and fetches its report.
func Example() {
	ctx := context.Background()
	c, err := client.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	task, err := c.Submit(ctx, schemas.Task{
		Image:   "python:3.13-slim",
		Command: []string{"python", "crawl.py"},
		Files:   map[string]schemas.File{"crawl.py": {From: "./crawl.py"}},
		Memory:  128 * schemas.MiB,
	})
	if err != nil {
		log.Fatal(err)
	}
	for event, err := range c.Events(ctx, task.ID) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(event.Type, event.Message)
	}
	report, err := c.OpenFile(ctx, task.ID, "/workspace/report.md")
	if err != nil {
		log.Fatal(err)
	}
	_, err = io.Copy(os.Stdout, report)
	if err := errors.Join(err, report.Close()); err != nil {
		log.Fatal(err)
	}
}

// A malformed task is refused before anything is sent.
func ExampleClient_Submit_malformed() {
	c, err := client.New(client.DefaultURL)
	if err != nil {
		log.Fatal(err)
	}
	_, err = c.Submit(context.Background(), schemas.Task{Image: "alpine", Workdir: "relative"})
	if bad, ok := errors.AsType[*schemas.FieldError](err); ok {
		fmt.Println("fix the field", bad.Field)
	}
	// Output: fix the field workdir
}
