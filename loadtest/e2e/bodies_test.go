package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Parsed all at once, these bodies would take gigabytes.
func TestDenseBodiesTakeBoundedMemory(t *testing.T) {
	t.Parallel()
	d := rig.QuickDev(t, t.TempDir())
	zeros := func(n int) string { return "input: [" + strings.Repeat("0,", n) + "0]" }
	conn, rejections := subscribe(t, d, schemas.RejectedSubject)
	var senders sync.WaitGroup
	for path, sizes := range map[string][]int{
		"/v1/tasks": {2_000_000, 490_000, 490_000}, "/v1/sandboxes": {2_000_000, 490_000}, "/v1/tasks/none/retry": {260_000},
	} {
		for _, size := range sizes {
			senders.Go(func() {
				// On a busy host the last may give up waiting.
				if code, text := call(t, http.MethodPost, d.URL+path, zeros(size)); code != http.StatusUnprocessableEntity && code != http.StatusServiceUnavailable {
					t.Errorf("%s: %d %.200s", path, code, text)
				}
			})
		}
	}
	if err := conn.Publish(schemas.SubmitSubject, []byte(zeros(490_000))); err != nil {
		t.Error(err)
	}
	senders.Wait()
	rig.Contains(t, nextEvent(t, rejections).Message, "too large")

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.PID()))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var peakKiB int
	if _, scanErr := fmt.Sscan(rest, &peakKiB); err != nil || scanErr != nil || peakKiB > 512<<10 {
		t.Errorf("the daemon's memory peaked at %d MiB (%v, %v)", peakKiB>>10, err, scanErr)
	}
	t.Logf("peak: %d MiB", peakKiB>>10)
}
