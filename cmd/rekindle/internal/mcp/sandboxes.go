package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

type sandboxTools struct{ client *client.Client }

func (t sandboxTools) addTo(server *sdk.Server) {
	addDocument[createArgs](server, &sdk.Tool{Name: "create_sandbox", Annotations: additive, Description: `Boot a Linux VM from a container image, and return its id once it can run commands.
Left idle it sleeps, and the next call wakes it with its files and installed packages. Its processes and /tmp usually last too, but not on every host.
Calling this again with the same id and arguments returns the same sandbox, and brings a lost one back with its last saved files.`}, t.create)
	add(server, &sdk.Tool{Name: "list_sandboxes", Annotations: readOnly,
		Description: "List the newest sandboxes, with their states, images and tags, and when their files were last saved."}, t.list)
	add(server, &sdk.Tool{Name: "change_sandbox", Annotations: destructive,
		Description: "Change a sandbox's settings, without waking it. Those that are left out stay as they are."}, t.change)
	add(server, &sdk.Tool{Name: "sleep_sandbox", Annotations: destructive,
		Description: "Save a sandbox and free its VM now. Calls under way and open connections are cut off. The next call wakes it with its files, and on most hosts its processes."}, t.sleep)
	add(server, &sdk.Tool{Name: "fork_sandbox", Annotations: additive,
		Description: "Copy a sandbox with its settings, its files and on most hosts its processes, and return the copy's id once it can run commands. From then on the two are independent. Connections to the original's ports are cut off."}, t.fork)
	add(server, &sdk.Tool{Name: "port_url", Annotations: additive,
		Description: "Get a URL at which the user's browser reaches an HTTP server in a sandbox. Unless the port is public, it is a link that must be opened within five minutes, and lets in whoever has it."}, t.portURL)
	add(server, &sdk.Tool{Name: "delete_sandbox", Annotations: destructive,
		Description: "Delete a sandbox for good, with its processes and all its files."}, t.remove)
	add(server, &sdk.Tool{Name: "run_command", Annotations: destructive, Description: `Run a shell command in a sandbox, and return its exit code, stdout and stderr. Of long output, the start and the end are shown.
Each call is a new shell with no terminal: files carry over, and "cd" and variables do not.
Start a server or long work in the background, as in "make >/tmp/make.log 2>&1 &", and read its log later.`}, t.run)
}

type createArgs struct {
	Image           string            `json:"image,omitempty" jsonschema:"A container image with a shell, such as python:3.13-slim, or named:NAME. Required, unless from_task is set."`
	FromTask        string            `json:"from_task,omitempty" jsonschema:"A task's id: start with its image, settings and saved files, to debug it."`
	ID              string            `json:"id,omitempty" jsonschema:"Up to 64 letters, digits, - and _. Default: generated."`
	Env             map[string]string `json:"env,omitempty" jsonschema:"Environment variables for every command."`
	Secrets         []string          `json:"secrets,omitempty" jsonschema:"Names of secrets that the user has set. Each is an environment variable, to be used as the key would be: it may hold a placeholder, which becomes the key in requests to its hosts."`
	Memory          string            `json:"memory,omitempty" jsonschema:"What it may use at first, with a unit. Default 512MiB."`
	MaxMemory       string            `json:"max_memory,omitempty" jsonschema:"Memory doubles as the sandbox needs it, up to this. Default: memory."`
	VCPUs           int               `json:"vcpus,omitempty" jsonschema:"Default 1."`
	Network         string            `json:"network,omitempty" jsonschema:"public (the default) for the internet, or none."`
	PublicPorts     []int             `json:"public_ports,omitempty" jsonschema:"Ports whose URLs anyone may use, with no token. Default: none. To show the user a port, port_url is enough."`
	IdleTimeout     string            `json:"idle_timeout,omitempty" jsonschema:"How long after the last call it goes to sleep, with a unit. Default 15m."`
	CheckpointEvery string            `json:"checkpoint_every,omitempty" jsonschema:"How soon changed files are saved, to outlive a crash: with a unit, or off. Default 5s."`
	Tags            map[string]string `json:"tags,omitempty" jsonschema:"Labels to find the sandbox by."`
}

func (t sandboxTools) create(ctx context.Context, args []byte) (string, error) {
	spec, err := schemas.ParseSandbox(args)
	if err != nil {
		return "", err
	}
	return describeSandbox(t.client.CreateSandbox(ctx, spec))
}

type listArgs struct {
	Tags map[string]string `json:"tags,omitempty" jsonschema:"Only sandboxes that have all of these tags."`
}

func (t sandboxTools) list(ctx context.Context, args listArgs) (string, error) {
	found, err := t.client.Sandboxes(ctx, client.Filter{Tags: args.Tags})
	if err != nil {
		return "", err
	}
	var lines []string
	for _, box := range found.Sandboxes {
		line := fmt.Sprintf("%s: %s, %s", box.ID, box.State, box.Spec.Image)
		for _, key := range slices.Sorted(maps.Keys(box.Tags)) {
			line += fmt.Sprintf(", %s=%s", key, box.Tags[key])
		}
		if box.ForkedFrom != "" {
			line += ", forked from " + box.ForkedFrom
		}
		if ports := publicPorts(box); ports != "" {
			line += ", public ports " + ports
		}
		if !box.SavedAt.IsZero() {
			line += ", saved at " + box.SavedAt.Format(time.RFC3339)
		}
		lines = append(lines, line)
	}
	if found.Next != "" {
		lines = append(lines, "[there are more: narrow the list by tags]")
	}
	return cmp.Or(clip(strings.Join(lines, "\n"), maxText), "[no sandboxes]"), nil
}

type sandboxArgs struct {
	Sandbox string `json:"sandbox" jsonschema:"The sandbox's id."`
}

type settings struct {
	IdleTimeout string `json:"idle_timeout,omitempty" jsonschema:"How long after the last call it goes to sleep, with a unit."`
	PublicPorts []int  `json:"public_ports,omitzero" jsonschema:"All the ports whose URLs anyone may use, with no token. An empty list makes every port private."`
	Network     string `json:"network,omitempty" jsonschema:"public for the internet, or none. Replaces any list of allowed hosts."`
}

type changeArgs struct {
	sandboxArgs
	settings
}

func (t sandboxTools) change(ctx context.Context, args changeArgs) (string, error) {
	document, _ := json.Marshal(args.settings) // strings and numbers cannot fail
	if string(document) == "{}" {
		return "", errors.New("give at least one of idle_timeout, public_ports and network")
	}
	change, err := schemas.ParseSandboxChange(document)
	if err != nil {
		return "", err
	}
	return describeSandbox(t.client.Sandbox(args.Sandbox).Change(ctx, change))
}

func (t sandboxTools) sleep(ctx context.Context, args sandboxArgs) (string, error) {
	return describeSandbox(t.client.Sandbox(args.Sandbox).Sleep(ctx))
}

type forkArgs struct {
	sandboxArgs
	ID string `json:"id,omitempty" jsonschema:"The copy's id: up to 64 letters, digits, - and _. The same id again returns the same copy. Default: generated."`
}

func (t sandboxTools) fork(ctx context.Context, args forkArgs) (string, error) {
	return describeSandbox(t.client.Sandbox(args.Sandbox).Fork(ctx, args.ID))
}

type portArgs struct {
	sandboxArgs
	Port int `json:"port" jsonschema:"The port that the server listens on, inside the sandbox."`
}

func (t sandboxTools) portURL(ctx context.Context, args portArgs) (string, error) {
	port, err := t.client.Sandbox(args.Sandbox).URL(ctx, args.Port)
	if port.Public {
		return port.URL + "\nThe port is public.", err
	}
	return port.Link + "\nThe port is private. Open the link before " + port.ExpiresAt.Format(time.RFC3339), err
}

func (t sandboxTools) remove(ctx context.Context, args sandboxArgs) (string, error) {
	return "deleted " + args.Sandbox, t.client.Sandbox(args.Sandbox).Remove(ctx)
}

type runArgs struct {
	sandboxArgs
	Command string            `json:"command" jsonschema:"Runs under /bin/sh -c."`
	Workdir string            `json:"workdir,omitempty" jsonschema:"An absolute path. Default: the image's working folder, else /workspace."`
	Env     map[string]string `json:"env,omitempty" jsonschema:"Environment variables for this command."`
	Stdin   string            `json:"stdin,omitempty" jsonschema:"Text for its standard input."`
	Seconds int               `json:"timeout_seconds,omitempty" jsonschema:"When the command is killed. Default 50, at most 3600."`
}

func (t sandboxTools) run(ctx context.Context, args runArgs) (string, error) {
	limit, err := seconds(args.Seconds, 3600)
	if err != nil {
		return "", err
	}
	result, err := t.client.Sandbox(args.Sandbox).Exec(ctx, schemas.Exec{
		Command: []string{"/bin/sh", "-c", args.Command},
		Workdir: args.Workdir, Env: args.Env, Stdin: args.Stdin, Timeout: schemas.Duration(limit),
	})
	return describeRun(result), err
}
