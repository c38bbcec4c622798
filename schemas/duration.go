package schemas

import (
	"cmp"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Duration is a length of time. It is written with a unit, such as "90s".
type Duration time.Duration

const day = 24 * time.Hour

var (
	durationTerm  = regexp.MustCompile(`^(\d{1,20}(?:\.\d{1,20})?|\.\d{1,20})[\s\pZ]*(\pL*)[\s\pZ]*`)
	durationUnits = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond, "ms": time.Millisecond,
		"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": day, "day": day, "days": day,
		"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
	}
)

// ParseDuration reads numbers with units: "90s", "1h30m", "2d", "10 minutes".
// Only 0 needs no unit.
func ParseDuration(s string) (Duration, error) {
	total := new(big.Rat)
	rest := strings.ToLower(strings.TrimSpace(s))
	for more := true; more; more = rest != "" {
		m := durationTerm.FindStringSubmatch(rest)
		if m == nil {
			return 0, quantityError(s, "duration", "90s, 1.5h or 2d")
		}
		rest = rest[len(m[0]):]
		value, _ := new(big.Rat).SetString(m[1]) // the pattern admits only decimals
		unit, known := durationUnits[m[2]]
		switch last := m[2] == "" && rest == ""; {
		case last && value.Sign() != 0:
			return 0, fmt.Errorf("%s has no unit; write a duration such as 90s, 10m or 2h", quote(s))
		case !last && !known:
			return 0, quantityError(s, "duration", "90s, 1.5h or 2d")
		}
		total.Add(total, value.Mul(value, big.NewRat(int64(unit), 1)))
	}
	whole := new(big.Int).Quo(total.Num(), total.Denom())
	if !whole.IsInt64() {
		return 0, fmt.Errorf("%s is too long", quote(s))
	}
	return Duration(whole.Int64()), nil
}

// String writes d exactly and briefly: "90s", "1h30m", "24h".
func (d Duration) String() string {
	t := time.Duration(d)
	switch {
	case t == 0:
		return "0" // what flag packages know as "no default"
	case t%time.Hour == 0:
		return strings.TrimSuffix(t.String(), "0m0s")
	case t%time.Minute == 0:
		return strings.TrimSuffix(t.String(), "0s")
	case t%time.Second == 0 && t < 2*time.Minute:
		return fmt.Sprintf("%ds", t/time.Second)
	}
	return t.String()
}

// MarshalText writes d exactly, and always with a unit.
func (d Duration) MarshalText() ([]byte, error) {
	if d == 0 {
		return []byte("0s"), nil
	}
	return []byte(d.String()), nil
}

// UnmarshalText reads what [ParseDuration] does.
func (d *Duration) UnmarshalText(text []byte) error { return d.Set(string(text)) }

// Set makes a *Duration a command-line flag.
func (d *Duration) Set(text string) error {
	duration, err := ParseDuration(text)
	if err == nil {
		*d = duration
	}
	return err
}

// Type names the flag's value in help texts.
func (*Duration) Type() string { return "duration" }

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

// ParseTime reads RFC 3339, which allows a space in place of the T. It returns UTC.
func ParseTime(text string) (time.Time, error) {
	t, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1))
	if err != nil {
		return time.Time{}, fmt.Errorf("%s is not a time with its zone, such as 2030-01-31T09:00:00Z or 2030-01-31T09:00:00+01:00", quote(text))
	}
	return t.UTC(), nil
}

// MaxPeriod is the longest that any timeout may be.
const MaxPeriod = Duration(365 * day)
