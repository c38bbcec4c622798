package vmm

import "strings"

// StatusField finds a value in the text of a /proc/PID/status, or else is empty.
func StatusField(status, key string) string {
	_, rest, _ := strings.Cut(status, "\n"+key+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}
