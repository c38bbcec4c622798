// Command sandbox creates a sandbox, writes a file, runs commands and removes it
// again. With `rekindle dev` running:
//
//	go run ./jobs/client/examples/sandbox
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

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
	created, err := c.CreateSandbox(ctx, schemas.SandboxSpec{Image: image, Memory: 64 * schemas.MiB})
	if err != nil {
		return err // client.ErrNoRoom, if the fleet is full
	}
	box := c.Sandbox(created.ID)
	return errors.Join(use(ctx, box), box.Remove(ctx))
}

func use(ctx context.Context, box *client.Sandbox) error {
	if err := box.WriteFile(ctx, "/workspace/answer.sh", strings.NewReader("echo $((6 * 7))")); err != nil {
		return err
	}
	// Exec waits for the command, and returns its output.
	result, err := box.Exec(ctx, schemas.Exec{Command: []string{"sh", "/workspace/answer.sh"}})
	if err != nil {
		return err
	}
	fmt.Printf("exit code %d: %s", result.ExitCode, result.Stdout)

	// Stream passes input and output on as they come.
	streams := client.Streams{Stdin: strings.NewReader("pear\napple\n"), Stdout: os.Stdout, Stderr: os.Stderr}
	_, err = box.Stream(ctx, schemas.Exec{Command: []string{"sort"}}, streams)
	return err
}
