package schemas

import (
	"cmp"
	"slices"
	"strings"
)

// Interval is a [Duration] for something that happens by default, and can be
// turned [Off]. Zero stands for the default.
type Interval Duration

// Off is the Interval of something that never happens. It is written "off" or "0".
const Off Interval = -1

// String writes i as [Duration.String] does, or "off".
func (i Interval) String() string {
	if i == Off {
		return "off"
	}
	return Duration(i).String()
}

// MarshalText writes what String does.
func (i Interval) MarshalText() ([]byte, error) { return []byte(i.String()), nil }

// UnmarshalText reads what Set does.
func (i *Interval) UnmarshalText(text []byte) error { return i.Set(string(text)) }

// Set reads "off" or a duration. It makes an *Interval a command-line flag.
func (i *Interval) Set(text string) error {
	var d Duration
	if !slices.Contains(noWords, strings.ToLower(text)) {
		if err := d.Set(text); err != nil {
			return err
		}
	}
	*i = cmp.Or(Interval(d), Off)
	return nil
}

// Type names the flag's value in help texts.
func (*Interval) Type() string { return "duration" }
