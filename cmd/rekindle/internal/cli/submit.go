package cli

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/schemas"
)

// maxTaskFile is the most that the parser takes. Reading stops there, since an input may be endless.
const maxTaskFile = 16 * schemas.MiB

func submitCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "submit FILE...",
		Short: "Submit the tasks in JSON, JSON Lines or YAML files",
		Long: `Submit the tasks in each FILE, or in stdin for -, and print one id a line.

Local paths in a task, {from: PATH} and images, are relative to its file.
Nothing is submitted if any task is malformed.`,
		Example: `  rekindle submit task.yaml
  echo '{"image": "alpine", "command": "echo hello"}' | rekindle submit -
  rekindle wait $(rekindle submit batch.jsonl)`,
		Args: argCount(1, unlimited, "one or more files of tasks, or - for stdin"),
	}
	addJSONFlag(cmd, &asJSON, "each task's status")
	return connected(cmd, func(ctx context.Context, s session, files []string) error {
		var tasks []schemas.Task
		for _, name := range files {
			more, err := s.readTasks(ctx, name)
			if err != nil {
				return err
			}
			tasks = append(tasks, more...)
		}
		accepted, err := s.SubmitAll(ctx, tasks)
		for _, status := range accepted {
			if err := s.printTask(status, asJSON); err != nil {
				return err
			}
		}
		return err
	})
}

func (c *console) readTasks(ctx context.Context, name string) ([]schemas.Task, error) {
	if name == "-" && isTerminal(c.stdin) {
		c.notify("reading tasks from the terminal; end with Ctrl-D")
	}
	data, err := c.read(ctx, name, maxTaskFile)
	if err != nil {
		return nil, err
	}
	tasks, err := schemas.ParseTasks(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", sourceName(name), err)
	}
	if dir, ok := folderOf(name); ok {
		for i := range tasks {
			resolvePaths(&tasks[i], dir)
		}
	}
	return tasks, nil
}

// folderOf returns a file's folder. A pipe, such as the shell's <(...), has none of its own.
func folderOf(name string) (dir string, ok bool) {
	dir = filepath.Dir(name)
	return dir, dir != "/dev" && dir != "/dev/fd" && dir != "/proc/self/fd"
}

// resolvePaths makes a task's local paths relative to dir.
func resolvePaths(task *schemas.Task, dir string) {
	within := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(dir, path)
	}
	for name, file := range task.Files {
		if file.From != "" {
			task.Files[name] = schemas.File{From: within(file.From)}
		}
	}
	for _, scheme := range []string{"oci:", "docker-archive:"} {
		if path, ok := strings.CutPrefix(task.Image, scheme); ok {
			task.Image = scheme + within(path)
		}
	}
}
