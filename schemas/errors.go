package schemas

import (
	"fmt"
	"strconv"
)

// FieldError says what is wrong with a spec, and where.
type FieldError struct {
	// Field is a path such as "memory", "env.PORT" or "command[2]".
	// It is empty when the fault lies with the spec as a whole.
	Field  string
	Reason string
	// Line counts from 1. It is 0 unless the spec was parsed from text.
	Line int
}

func (e *FieldError) Error() string {
	text := e.Reason
	if e.Field != "" {
		text = e.Field + ": " + text
	}
	if e.Line > 0 {
		text = fmt.Sprintf("line %d: %s", e.Line, text)
	}
	return text
}

func invalid(field, format string, args ...any) error {
	return &FieldError{Field: field, Reason: fmt.Sprintf(format, args...)}
}

// quote makes a user's text fit for a message: short, and with no control characters.
func quote(s string) string {
	const limit = 80
	if short := fmt.Sprintf("%.*s", limit, s); len(short) < len(s) {
		return strconv.Quote(short + "…")
	}
	return strconv.Quote(s)
}

// child is the path of a map's entry. An odd key is quoted.
func child(field, key string) string {
	if quoted := quote(key); key == "" || quoted != `"`+key+`"` {
		key = quoted
	}
	if field == "" {
		return key
	}
	return field + "." + key
}

// element is the path of a list's entry.
func element(field string, index int) string { return field + "[" + strconv.Itoa(index) + "]" }
