package child

import (
	"bufio"
	"io"
	"os/exec"
	"runtime"
	"sync"
	"testing"
	"time"
)

func TestAChildOutlivesTheThreadThatAskedForIt(t *testing.T) {
	cmd := exec.Command("cat")
	input, _ := cmd.StdinPipe()
	output, _ := cmd.StdoutPipe()
	var (
		exited  <-chan struct{}
		err     error
		threads sync.WaitGroup
	)
	threads.Go(func() {
		runtime.LockOSThread() // so the thread ends with the goroutine
		exited, err = Start(cmd)
	})
	if threads.Wait(); err != nil {
		t.Fatal(err)
	}
	for range 50 {
		threads.Go(func() {
			runtime.LockOSThread()
			time.Sleep(time.Millisecond)
		})
		threads.Wait()
	}
	_, _ = io.WriteString(input, "alive\n")
	if said, err := bufio.NewReader(output).ReadString('\n'); said != "alive\n" {
		t.Errorf("it said %q: %v", said, err)
	}
	_ = input.Close()
	if <-exited; !cmd.ProcessState.Success() {
		t.Errorf("it ended with %v", cmd.ProcessState)
	}
}
