package conformance

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
)

// memoryHolds searches all of a monitor's large writable mappings, which include
// its guest's RAM, whether the guest has touched it or not.
func memoryHolds(t *testing.T, pid int, text string) bool {
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	must(t, err)
	defer func() { must(t, memory.Close()) }()

	buf := make([]byte, mib)
	for mapping := range strings.Lines(procFile(pid, "maps")) {
		var start, end int64
		var mode string
		if _, err := fmt.Sscanf(mapping, "%x-%x %s", &start, &end, &mode); err != nil || mode != "rw-p" || end-start < mib {
			continue
		}
		for ; start < end; start += int64(len(buf) - len(text)) {
			n, _ := memory.ReadAt(buf[:min(mib, end-start)], start) // A mapping may go at any time.
			if bytes.Contains(buf[:n], []byte(text)) {
				return true
			}
		}
	}
	return false
}
