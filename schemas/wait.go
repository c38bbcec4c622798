package schemas

import (
	"bytes"
	"encoding/json"
	"fmt"
	"time"
	"unicode/utf8"
)

// The limits of signals.
const (
	MaxSignalBytes = 64 << 10
	MaxSignals     = 10_000 // that one task is sent
	MaxSignalNames = 100    // among those
)

// Wait is one thing that a task waits for. With Until beside another field, it is whichever comes first.
type Wait struct {
	Tasks  []string  `json:"tasks,omitempty" doc:"Those that have yet to end."`
	Signal string    `json:"signal,omitempty" doc:"The name of a signal."`
	Until  time.Time `json:"until,omitzero"`
}

// String completes the sentence "waiting ...".
func (w Wait) String() string {
	until := "until " + w.Until.UTC().Format(time.RFC3339)
	switch {
	case len(w.Tasks) > 1:
		return fmt.Sprintf("for task %s and %d more", w.Tasks[0], len(w.Tasks)-1)
	case len(w.Tasks) == 1:
		return "for task " + w.Tasks[0]
	case w.Signal == "":
		return until
	case w.Until.IsZero():
		return "for signal " + w.Signal
	}
	return "for signal " + w.Signal + ", " + until
}

// ValidateSignalName returns a [*FieldError] unless a signal can have that name.
func ValidateSignalName(name string) error {
	if !ValidName(name) {
		return invalid("name", "%s cannot name a signal; %s", quote(name), nameRule)
	}
	return nil
}

// ParseSignal returns any JSON as one line. Empty text is null.
func ParseSignal(data []byte) (json.RawMessage, error) {
	if len(data) > MaxSignalBytes {
		return nil, invalid("", "the signal is too large: the limit is 64 KiB")
	}
	if data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff"))); len(data) == 0 {
		return json.RawMessage("null"), nil
	}
	var line bytes.Buffer
	if !utf8.Valid(data) || json.Compact(&line, data) != nil {
		return nil, invalid("", `a signal is JSON, such as {"approved": true}; a text goes in double quotes`)
	}
	return line.Bytes(), nil
}
