package schemas

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// Size is a number of bytes. It is written with a unit, such as "128MiB".
type Size int64

// Units of size.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

var (
	sizePattern = regexp.MustCompile(`^(\d{1,20}(?:\.\d{1,20})?|\.\d{1,20})[\s\pZ]*(?:([kmgt])i?b?|(b|bytes?))?$`)
	sizeUnits   = []struct {
		size Size
		name string
	}{{TiB, "TiB"}, {GiB, "GiB"}, {MiB, "MiB"}, {KiB, "KiB"}}
)

// ParseSize reads a number and a unit. As in Docker every unit is binary:
// "128MB", "128m", "128Mi" and "128 MiB" are the same. Only 0 needs no unit.
func ParseSize(s string) (Size, error) {
	for _, unit := range sizeUnits { // the form in which sizes are stored, and so read most often
		if number, ok := strings.CutSuffix(s, unit.name); ok {
			if n, err := strconv.ParseUint(number, 10, 20); err == nil {
				return Size(n) * unit.size, nil
			}
		}
	}
	text := strings.ToLower(strings.TrimSpace(s))
	m := sizePattern.FindStringSubmatch(text)
	if m == nil {
		return 0, quantityError(s, "size", "128MiB or 1.5GiB")
	}
	number, prefix, plainBytes := m[1], m[2], m[3] != ""
	value, _ := new(big.Rat).SetString(number) // the pattern admits only decimals
	if prefix != "" {
		value.Mul(value, big.NewRat(int64(KiB)<<(10*strings.Index("kmgt", prefix)), 1))
	} else if !plainBytes && value.Sign() != 0 {
		return 0, fmt.Errorf("%s has no unit; write a size such as 128MiB or 2GiB", quote(s))
	}
	whole := new(big.Int).Quo(value.Num(), value.Denom())
	if !whole.IsInt64() {
		return 0, fmt.Errorf("%s is too large", quote(s))
	}
	return Size(whole.Int64()), nil
}

// quantityError says why s is not a size or a duration.
func quantityError(s, kind, examples string) error {
	switch {
	case strings.HasPrefix(strings.TrimSpace(s), "-"):
		return fmt.Errorf("%s is negative; write a %s such as %s", quote(s), kind, examples)
	case strings.Contains(s, ","):
		return fmt.Errorf("%s has a comma, which could mean decimals or thousands; write a %s such as %s", quote(s), kind, examples)
	}
	return fmt.Errorf("%s is not a %s; write a number and a unit, such as %s", quote(s), kind, examples)
}

// String rounds s for people to read: "128 MiB", "1.5 GiB".
func (s Size) String() string {
	for _, unit := range sizeUnits {
		if s >= unit.size {
			number := strconv.FormatFloat(float64(s)/float64(unit.size), 'f', 1, 64)
			return strings.TrimSuffix(number, ".0") + " " + unit.name
		}
	}
	if s == 0 {
		return "0" // what flag packages know as "no default"
	}
	return fmt.Sprintf("%d B", int64(s))
}

// MarshalText writes s exactly, in the largest unit that divides it.
func (s Size) MarshalText() ([]byte, error) {
	for _, unit := range sizeUnits {
		if s != 0 && s%unit.size == 0 {
			return fmt.Appendf(nil, "%d%s", int64(s/unit.size), unit.name), nil
		}
	}
	return fmt.Appendf(nil, "%dB", int64(s)), nil
}

// UnmarshalText reads what [ParseSize] does.
func (s *Size) UnmarshalText(text []byte) error { return s.Set(string(text)) }

// Set makes a *Size a command-line flag.
func (s *Size) Set(text string) error {
	size, err := ParseSize(text)
	if err == nil {
		*s = size
	}
	return err
}

// Type names the flag's value in help texts.
func (*Size) Type() string { return "size" }
