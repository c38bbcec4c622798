package cli

import (
	"os"
	"strings"
)

// The parameters of the terminal's styles.
const (
	bold   = "1"
	faint  = "2"
	red    = "31"
	green  = "32"
	yellow = "33"
	cyan   = "36"
)

// stateColours covers the states of tasks, sandboxes and runners, and the outcomes of attempts.
var stateColours = map[string]string{
	"running": cyan, "succeeded": green, "ready": green,
	"retrying": yellow, "stalled": yellow, "draining": yellow,
	"failed": red, "oom": red, "exit": red, "setup": red, "timeout": red, "lost": red,
	"cancelled": faint, "drained": faint, "sleeping": faint,
}

// redraws reports whether a stream is a terminal that can move its cursor.
func redraws(stream any) bool { return isTerminal(stream) && os.Getenv("TERM") != "dumb" }

func colourful(stream any) bool { return redraws(stream) && os.Getenv("NO_COLOR") == "" }

func paint(on bool, style, text string) string {
	if !on || style == "" {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

func paintState(on bool, state string) string {
	return paint(on, stateColours[strings.TrimSpace(state)], state)
}
