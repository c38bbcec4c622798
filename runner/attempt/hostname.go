package attempt

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
)

var (
	dnsLabel = regexp.MustCompile(`^[[:alnum:]]([[:alnum:]-]{0,61}[[:alnum:]])?$`)
	// A resolver takes a number for an IPv4 address, and never looks it up.
	number = regexp.MustCompile(`^(\d+|0[xX][[:xdigit:]]*)$`)
)

// hostname is the id, if programs can use that as a host's name. Otherwise it
// is what they can use of it, with a hash to keep apart the ids that come to the same.
func hostname(id string) string {
	if dnsLabel.MatchString(id) && !number.MatchString(id) {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return strings.TrimLeft(fmt.Sprintf("%.53s-h%x", strings.ReplaceAll(id, "_", "-"), sum[:4]), "-")
}
