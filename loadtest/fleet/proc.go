package fleet

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

func (n *Node) proc(name string) string {
	return fmt.Sprintf("/proc/%d/%s", n.running.Load().Process.Pid, name)
}

// children returns the node's child processes, which for a runner are its VMs.
func (n *Node) children() (found []*os.Process) {
	lists, _ := filepath.Glob(n.proc("task/*/children")) // the pattern is sound
	for _, list := range lists {
		text, _ := os.ReadFile(list) // the thread may have ended
		for field := range strings.FieldsSeq(string(text)) {
			// The handle is a pidfd, which never reaches a later owner of the number.
			if pid, err := strconv.Atoi(field); err == nil {
				child, _ := os.FindProcess(pid) // it cannot fail on Linux
				found = append(found, child)
			}
		}
	}
	return found
}

// diesSoon counts a zombie as dead, since a container may have no init to reap it.
func diesSoon(p *os.Process) bool {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.Pid))
		if err != nil || strings.Contains(string(stat), ") Z ") {
			return true
		}
	}
	return false
}

// Usage is what a node holds at one moment.
type Usage struct {
	// Memory is its resident anonymous memory, in bytes.
	Memory int64
	// Files counts its open files and sockets.
	Files int
}

// Usage measures a running node, without its children.
func (n *Node) Usage() (Usage, error) {
	status, err1 := os.ReadFile(n.proc("status"))
	files, err2 := os.ReadDir(n.proc("fd"))
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	var kib int64
	_, err3 := fmt.Sscan(rest, &kib)
	if err := errors.Join(err1, err2, err3); err != nil {
		return Usage{}, fmt.Errorf("measure %s: %w", n.Name, err)
	}
	return Usage{Memory: kib << 10, Files: len(files)}, nil
}

func readFrom(path string, offset int64) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	text, err := io.ReadAll(io.NewSectionReader(file, offset, math.MaxInt64-offset))
	return string(text), errors.Join(err, file.Close())
}
