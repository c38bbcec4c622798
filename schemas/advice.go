package schemas

// Advice is what an owner can do about a task or a sandbox that waits, restarts or has failed.
// The status's message says why it does.
type Advice struct {
	Text      string    `json:"text" doc:"Whole sentences, to show as they are."`
	Action    Action    `json:"action,omitempty" enum:"retry,open,signal,secret,runners,wake" doc:"What to offer. Absent if there is nothing to do but wait, and more may be added."`
	Fields    []string  `json:"fields,omitempty" doc:"With retry: those most likely to need a change."`
	Suggested Overrides `json:"suggested,omitzero" doc:"With retry: a change that may well be enough."`
	Task      string    `json:"task,omitempty" doc:"With open: the task to look at."`
	Signal    string    `json:"signal,omitempty" doc:"With signal: its name."`
	Secret    string    `json:"secret,omitempty" doc:"With secret: its name, if that is known."`
}

// Action is the step that some [Advice] recommends.
type Action string

// The actions.
const (
	ActionRetry   Action = "retry"   // retry the task, or correct it while it is queued
	ActionOpen    Action = "open"    // look at another task
	ActionSignal  Action = "signal"  // send the task a signal
	ActionSecret  Action = "secret"  // set a secret
	ActionRunners Action = "runners" // look at the fleet
	ActionWake    Action = "wake"    // wake the sandbox
)

// String returns the text, or nothing for nil.
func (a *Advice) String() string {
	if a == nil {
		return ""
	}
	return a.Text
}
