package sandboxes

import (
	"os/exec"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
)

type arguments = map[string]any

// startMCP starts `rekindle mcp`, and returns a function that calls its tools on the sandbox chat.
func startMCP(t *testing.T, w *world) (_ *exec.Cmd, call func(tool string, args arguments) string) {
	cmd := w.Command(t, "mcp")
	stdin, err := cmd.StdinPipe()
	check(t, err)
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(rig.Context(t), &mcp.IOTransport{Reader: stdout, Writer: stdin}, nil)
	check(t, err)
	t.Cleanup(func() { _, _ = session.Close(), cmd.Wait() })
	return cmd, func(tool string, args arguments) string {
		args["sandbox"] = "chat"
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: args})
		if err != nil {
			return err.Error()
		}
		return result.Content[0].(*mcp.TextContent).Text
	}
}

func testMCPMasksSecrets(t *testing.T, w *world, b box) {
	_, call := startMCP(t, w)
	b.sh(`mkdir /leaky; cd /leaky; printf 'A=1\nKEY=%s\nh' "$KEY" > env; ln -s "to-$KEY" "link-$KEY"`)
	equal(t, call("read_file", arguments{"path": "/leaky/env"}), "A=1\nKEY=***\nh")
	equal(t, call("read_file", arguments{"path": "/leaky/env", "offset": 9}), "**\nh")
	equal(t, call("list_files", arguments{"path": "/leaky"}), "env (25 bytes)\nlink-*** -> to-***\n")

	edit := func(from, to string) string {
		return call("edit_file", arguments{"path": "/leaky/env", "old_text": from, "new_text": to})
	}
	equal(t, edit("KEY=hun", ""), edit("KEY=xyz", "")) // a right guess looks like a wrong one
	rig.Contains(t, edit("KEY=***", "K=***"), "masked secret")
	equal(t, edit("h", "B=2"), "replacements: 1")
	equal(t, w.CLI(t, "sandbox", "cp", "chat:/leaky/env", "-").OK(t), "A=1\nKEY=hunter2-hunter2\nB=2")
	b.sh("rm -r /leaky")
}

func testMCPStops(t *testing.T, w *world, b box) {
	cmd, call := startMCP(t, w)
	go call("run_command", arguments{"command": "sleep 606", "timeout_seconds": 3600})
	b.awaitSleeper("606", true)
	check(t, cmd.Process.Signal(syscall.SIGTERM))
	check(t, cmd.Wait())
	b.awaitSleeper("606", false)
}
