package choose

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver/template"
)

// doubtAfter is how long a choice that passed over a better driver stands.
const doubtAfter = 24 * time.Hour

// memory keeps the outcome of a race, so that only a first start pays for one.
// It is a cache: whatever goes wrong with it costs another race and no more.
type memory struct {
	path string
	key  string
}

type verdict struct {
	// Key is a digest of everything that could change the outcome.
	Key  string    `json:"key"`
	Time time.Time `json:"time"`
	// Failures says, in order, why each candidate before the winner is out.
	Failures []string `json:"failures"`
}

func memoryOf(h host, trials []*trial) memory {
	// A new kernel, processor or firmware setting takes a reboot.
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	facts := []string{string(bootID), fmt.Sprint(os.Geteuid()), template.Stamp(h.guest.Kernel, h.guest.Initramfs)}
	for _, t := range trials {
		facts = append(facts, t.title, fmt.Sprint(t.err))
		for _, program := range t.programs {
			path, _ := exec.LookPath(program)
			facts = append(facts, template.Stamp(path))
		}
	}
	return memory{
		path: filepath.Join(h.dir, "driver.json"),
		key:  fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", facts))),
	}
}

// recall fills in the trials up to the winner, and reports whether it could.
func (m memory) recall(trials []*trial) bool {
	var v verdict
	data, err := os.ReadFile(m.path)
	if err != nil || json.Unmarshal(data, &v) != nil || v.Key != m.key {
		return false
	}
	winner := len(v.Failures)
	if winner >= len(trials) || trials[winner].driver == nil {
		return false
	}
	lostRace := func(t *trial) bool { return t.driver != nil }
	if slices.ContainsFunc(trials[:winner], lostRace) && time.Since(v.Time) > doubtAfter {
		return false
	}
	for i, failure := range v.Failures {
		trials[i].err = errors.New(failure)
	}
	return true
}

// keep remembers a race that had a winner.
func (m memory) keep(trials []*trial) {
	winner := slices.IndexFunc(trials, func(t *trial) bool { return t.err == nil })
	if winner < 0 {
		return
	}
	v := verdict{Key: m.key, Time: time.Now()}
	for _, t := range trials[:winner] {
		v.Failures = append(v.Failures, t.err.Error())
	}
	if data, err := json.Marshal(v); err == nil {
		_ = os.WriteFile(m.path, data, 0o600) // A torn file does not parse.
	}
}
