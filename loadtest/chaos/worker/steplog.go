package worker

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
)

// Step is one step as it was taken. If it is taken again, it has another Nonce.
type Step struct {
	// Process is the attempt that started the process which took it. A snapshot carries a process into later attempts.
	Process int    `json:"p"`
	Nonce   uint32 `json:"n"`
	// Answer is that of the [Call] before it.
	Answer string `json:"a,omitempty"`
}

func (s Step) String() string { return fmt.Sprintf("%d.%08x", s.Process, s.Nonce) }

// ParseStep undoes [Step.String].
func ParseStep(text string) (s Step, err error) {
	_, err = fmt.Sscanf(text, "%d.%x", &s.Process, &s.Nonce)
	return s, err
}

// StepLog is the steps taken so far. Two attempts that take the same step leave different
// logs, so a history that forks or rolls back shows without a clock.
type StepLog []Step

// Extends reports whether t is earlier, or continues it.
func (t StepLog) Extends(earlier StepLog) bool {
	return len(t) >= len(earlier) && slices.Equal(t[:len(earlier)], earlier)
}

func (t StepLog) encode() []byte {
	data, _ := json.Marshal(t) // plain values
	return data
}

// Files are the contents of a folder, by name.
type Files map[string][]byte

// Files returns the files that go with the steps. At each step one is rewritten,
// one is made and one is deleted, and the first step's stays for good.
func (t StepLog) Files() Files {
	if len(t) == 0 {
		return Files{}
	}
	files := Files{StepsFile: t.encode(), "first": t[:1].noise(16 << 10)}
	for step := max(len(t)-1, 1); step <= len(t); step++ {
		files[fmt.Sprint("step-", step)] = t[:step].noise(4 << 10)
	}
	return files
}

// StepsFile lists the steps.
const StepsFile = "steps"

// StepLog returns the steps that the files claim to go with, or nil.
func (f Files) StepLog() (t StepLog) {
	_ = json.Unmarshal(f[StepsFile], &t) // files that are not those of nil will not match
	return t
}

// FinalFiles returns the files of a process that has succeeded.
func (t StepLog) FinalFiles(process int) Files {
	files := t.Files()
	files["report"] = fmt.Append(nil, "process ", process)
	return files
}

func (t StepLog) noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256(t.encode())).Read(data) // it cannot fail
	return data
}

// Sum is a digest of the names and the contents.
func (f Files) Sum() string {
	var listing []byte
	for _, name := range slices.Sorted(maps.Keys(f)) {
		listing = fmt.Appendf(listing, "%q %x\n", name, sha256.Sum256(f[name]))
	}
	return fmt.Sprintf("%d files, %.6x", len(f), sha256.Sum256(listing))
}

// since returns what differs from before, with nil for a file that is gone.
func (f Files) since(before Files) Files {
	changes := maps.Clone(f)
	for name, data := range before {
		if changes[name] = f[name]; bytes.Equal(data, f[name]) {
			delete(changes, name)
		}
	}
	return changes
}
