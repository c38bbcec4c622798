package schemas

import (
	"cmp"
	"time"
)

// Exec is a command for a sandbox. Each is a new process: files and background
// processes carry over from earlier ones, and shell state does not.
type Exec struct {
	Command []string          `json:"command" doc:"A list of words, or a string for /bin/sh -c."`
	Env     map[string]string `json:"env,omitempty" doc:"Variables, on top of the sandbox's."`
	Workdir string            `json:"workdir,omitempty"`
	User    string            `json:"user,omitempty"`
	Stdin   string            `json:"stdin,omitempty" doc:"Text for its standard input."`
	Timeout Duration          `json:"timeout,omitempty" doc:"When it is killed: 10m for an exec, never for a background process."`

	// The fields below apply to background processes alone.
	OpenStdin bool      `json:"open_stdin,omitempty" doc:"Keep its standard input open, for whoever attaches."`
	Terminal  *Terminal `json:"terminal,omitempty" doc:"Give it a terminal of this size."`
}

// Validate returns a [*FieldError] for the first thing wrong with e.
func (e Exec) Validate() error {
	if len(e.Command) == 0 || e.Command[0] == "" {
		return invalid("command", `is required: a list of words such as ["ls", "-l"], or a string for /bin/sh -c`)
	}
	return cmp.Or(
		checkProcess(e.Command, e.Env, e.Workdir, e.User),
		checkRange("timeout", e.Timeout, minPeriod, MaxPeriod),
	)
}

// Terminal is the size of a terminal, in characters.
type Terminal struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// Exit is how a command in a sandbox ended.
type Exit struct {
	ExitCode int  `json:"exit_code" doc:"Its status, or 128 plus the number of the fatal signal."`
	OOM      bool `json:"oom" doc:"It was killed for memory. The sandbox lives."`
	TimedOut bool `json:"timed_out"`
}

// ExecResult is how a command ended, and what it printed.
type ExecResult struct {
	Exit
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	Truncated bool   `json:"truncated" doc:"Output was left out."`
}

// Process is a background process in a sandbox.
type Process struct {
	ID        string    `json:"id" doc:"The sandbox's own command has the id service."`
	Command   []string  `json:"command"`
	Terminal  bool      `json:"terminal"`
	StartedAt time.Time `json:"started_at"`
	Exit      *Exit     `json:"exit,omitempty" doc:"Absent while it runs."`
	PID       int64     `json:"pid,omitempty" doc:"Its id in the sandbox, once that is known."`
	Detached  bool      `json:"detached,omitempty" doc:"A command left it behind. It has no output to attach to, and is listed only while it runs."`
}

// Control is a text message on the WebSocket of an attached process. Input and
// output travel as binary messages.
type Control struct {
	Type ControlType `json:"type" enum:"resize,signal,eof,skip,ping,exit"`
	// Terminal goes with resize.
	Terminal *Terminal `json:"terminal,omitempty"`
	// Signal goes with signal: a name such as TERM, or a number.
	Signal string `json:"signal,omitempty"`
	// Offset goes with skip: where the output goes on, the earlier part being gone.
	Offset int64 `json:"offset,omitempty"`
	// Exit goes with exit.
	Exit *Exit `json:"exit,omitempty"`
}

// ControlType says what a Control is.
type ControlType string

// A client sends the first three, and a server the rest. A ping needs no answer.
const (
	ControlResize ControlType = "resize"
	ControlSignal ControlType = "signal"
	ControlEOF    ControlType = "eof"
	ControlSkip   ControlType = "skip"
	ControlPing   ControlType = "ping"
	ControlExit   ControlType = "exit"
)

// Edit replaces text in a file of a sandbox. It never matches or changes a secret's value.
type Edit struct {
	Old string `json:"old_text" doc:"The text to replace. It must occur exactly once, unless replace_all is set."`
	New string `json:"new_text" doc:"What to put in its place."`
	All bool   `json:"replace_all,omitempty"`
}

// EditResult is the outcome of an [Edit].
type EditResult struct {
	Replacements int `json:"replacements"`
}
