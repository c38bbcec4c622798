// Command task runs a script in a microVM, shows its progress and prints the
// file that it wrote. With `rekindle dev` running:
//
//	go run ./jobs/client/examples/task
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

// script would go on from its last checkpoint, if its VM died.
const script = `
n=$(cat /run/rekindle/state 2>/dev/null || echo 0)
while [ "$n" -lt 3 ]; do
	n=$((n + 1))
	echo "$n squared is $((n * n))" >> report.txt
	rekindle checkpoint "$n"
done`

func main() {
	image := flag.String("image", "alpine", "an image with a shell")
	flag.Parse()
	if err := run(context.Background(), *image); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, image string) error {
	c, err := client.FromEnv()
	if err != nil {
		return err
	}
	task, err := c.Submit(ctx, schemas.Task{
		Image: image, Memory: 64 * schemas.MiB, Workdir: "/workspace",
		Command: []string{"sh", "-e", "squares.sh"},
		Files:   map[string]schemas.File{"squares.sh": {Text: script}}, // or {From: "./squares.sh"}
	})
	if err != nil {
		return err
	}
	for event, err := range c.Events(ctx, task.ID) {
		if err != nil {
			return err
		}
		if fmt.Println(event.Type); event.Type == schemas.EventFailed {
			return errors.New(event.Message)
		}
	}
	report, err := c.OpenFile(ctx, task.ID, "report.txt")
	if err != nil {
		return err
	}
	_, err = io.Copy(os.Stdout, report)
	return errors.Join(err, report.Close())
}
