package schemas

import (
	"crypto/rand"
	"regexp"
	"strings"
)

const nameRule = "use 1 to 64 letters, digits, - and _"

var namePattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// NewID returns a random task id: 80 bits, in lower-case letters and digits.
func NewID() string { return strings.ToLower(rand.Text()[:16]) }

// ValidID reports whether id can name a task.
func ValidID(id string) bool { return namePattern.MatchString(id) }

// ValidName reports whether name can name a queue or an owner. Such a name is
// safe as one token of a NATS subject and as one element of a path.
func ValidName(name string) bool { return namePattern.MatchString(name) }
