// Package mcp offers sandboxes and tasks to a language model, as the tools of a
// Model Context Protocol server on standard input and output.
//
// Every tool answers with bounded text. Whatever goes wrong is a tool error,
// which the model sees and can act on, and never ends the session.
package mcp

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/jobs/client"
)

const instructions = `Rekindle runs code in isolated Linux microVMs, booted from container images.
Use a sandbox for interactive work: create one, run commands and edit files in it, and delete it when you are done.
Use a task for one long unattended job: it is queued, outlives this session, gets more memory as it needs it, and continues from a snapshot if its machine dies.
Use a schedule to submit a task at regular times.`

// Command returns `rekindle mcp`.
func Command(version string) *cobra.Command {
	return &cobra.Command{
		Use:   "mcp",
		Short: "Offer sandboxes and tasks to a model, over MCP",
		Long: `Serve the Model Context Protocol on standard input and output, for an MCP client to start.
The tools act on the server at $REKINDLE_URL, with $REKINDLE_TOKEN and $REKINDLE_CA_FILE.`,
		Example: `  # In an MCP client's settings:
  {"mcpServers": {"rekindle": {"command": "rekindle", "args": ["mcp"]}}}`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := client.FromEnv(client.WithMaskedFiles())
			if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			server := newServer(c, version)
			server.AddReceivingMiddleware(cancelWith(ctx))
			err = server.Run(ctx, &sdk.StdioTransport{})
			if ctx.Err() != nil {
				return nil
			}
			return err
		},
	}
}

// cancelWith ends the calls under way when serving ends. The SDK would wait for them.
func cancelWith(serving context.Context) sdk.Middleware {
	return func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(ctx context.Context, method string, req sdk.Request) (sdk.Result, error) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(serving, cancel)()
			return next(ctx, method, req)
		}
	}
}

func newServer(c *client.Client, version string) *sdk.Server {
	about := &sdk.Implementation{Name: "rekindle", Title: "Rekindle", Version: version}
	server := sdk.NewServer(about, &sdk.ServerOptions{Instructions: instructions})
	sandboxTools{c}.addTo(server)
	(&fileTools{client: c}).addTo(server)
	imageTools{c}.addTo(server)
	taskTools{c, new(sync.Map)}.addTo(server)
	scheduleTools{c}.addTo(server)
	return server
}

// What a tool may do, for clients that ask the user before some calls.
var (
	readOnly    = &sdk.ToolAnnotations{ReadOnlyHint: true}
	additive    = &sdk.ToolAnnotations{DestructiveHint: new(false)}
	destructive = &sdk.ToolAnnotations{DestructiveHint: new(true)}
)

// add registers a tool whose arguments are an In.
func add[In any](server *sdk.Server, tool *sdk.Tool, handle func(context.Context, In) (string, error)) {
	sdk.AddTool(server, tool, func(ctx context.Context, _ *sdk.CallToolRequest, in In) (*sdk.CallToolResult, any, error) {
		return answer(handle(ctx, in))
	})
}

// addDocument registers a tool whose arguments are checked against In, but
// handed over as they were sent, with their large numbers intact.
func addDocument[In any](server *sdk.Server, tool *sdk.Tool, handle func(context.Context, []byte) (string, error)) {
	sdk.AddTool(server, tool, func(ctx context.Context, req *sdk.CallToolRequest, _ In) (*sdk.CallToolResult, any, error) {
		return answer(handle(ctx, req.Params.Arguments))
	})
}

func answer(text string, err error) (*sdk.CallToolResult, any, error) {
	if errors.Is(err, client.ErrSilent) {
		err = fmt.Errorf("%w. Its process may be stopped or its host overloaded: try again later, or tell the user", err)
	} else if _, ok := errors.AsType[*client.UnreachableError](err); ok {
		err = fmt.Errorf("%w. Ask the user to start it with `rekindle dev`, or to set REKINDLE_URL for this MCP server", err)
	}
	if err != nil {
		text = clip(err.Error(), maxText)
	}
	return &sdk.CallToolResult{IsError: err != nil, Content: []sdk.Content{&sdk.TextContent{Text: text}}}, nil, nil
}
