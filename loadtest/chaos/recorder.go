package chaos

import (
	"bufio"
	"encoding/json"
	"net"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/schemas"
)

// recorder collects the workers' reports, which do not pass through the stores,
// and subscribes to the events.
type recorder struct {
	listener net.Listener
	cues     *cues

	mu      sync.Mutex
	reports map[string][]worker.Report
	events  map[string][]schemas.Event
}

func newRecorder() (*recorder, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	w := &recorder{listener: listener, cues: newCues(), reports: map[string][]worker.Report{}, events: map[string][]schemas.Event{}}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go w.serve(conn)
		}
	}()
	return w, nil
}

func (w *recorder) port() int { return w.listener.Addr().(*net.TCPAddr).Port }

func (w *recorder) close() error { return w.listener.Close() }

// serve reads one report, and confirms it.
func (w *recorder) serve(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	line, err := bufio.NewReader(conn).ReadBytes('\n')
	var report worker.Report
	if err != nil || json.Unmarshal(line, &report) != nil {
		return
	}
	w.mu.Lock()
	w.reports[report.Task] = append(w.reports[report.Task], report)
	w.mu.Unlock()
	_, _ = conn.Write([]byte{'\n'}) // a worker that misses it sends the report again
	w.cues.onReport(report)
}

func (w *recorder) subscribe(conn *nats.Conn) error {
	_, err := conn.Subscribe(schemas.ProgressSubject("*"), func(msg *nats.Msg) {
		var event schemas.Event
		if json.Unmarshal(msg.Data, &event) == nil {
			w.cues.onEvent(event)
			w.mu.Lock()
			defer w.mu.Unlock()
			w.events[event.Task] = append(w.events[event.Task], event)
		}
	})
	return err
}

func (w *recorder) copyTo(task *TaskHistory) {
	w.mu.Lock()
	defer w.mu.Unlock()
	task.Reports, task.Received = w.reports[task.ID], w.events[task.ID]
}
