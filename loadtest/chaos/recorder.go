package chaos

import (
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

	mu      sync.Mutex
	reports map[string][]worker.Report
	events  map[string][]schemas.Event
}

func newRecorder() (*recorder, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	w := &recorder{listener: listener, reports: map[string][]worker.Report{}, events: map[string][]schemas.Event{}}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go w.serve(conn)
		}
	}()
	return w, nil
}

func (w *recorder) port() int { return w.listener.Addr().(*net.TCPAddr).Port }

func (w *recorder) close() error { return w.listener.Close() }

// serve reads and confirms one attempt's reports, until its connection ends.
func (w *recorder) serve(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	for reports := json.NewDecoder(conn); ; {
		var report worker.Report
		if reports.Decode(&report) != nil {
			return
		}
		w.mu.Lock()
		w.reports[report.Task] = append(w.reports[report.Task], report)
		w.mu.Unlock()
		if _, err := conn.Write([]byte{'\n'}); err != nil {
			return
		}
	}
}

func (w *recorder) subscribe(conn *nats.Conn) error {
	_, err := conn.Subscribe(schemas.ProgressSubject("*"), func(msg *nats.Msg) {
		var event schemas.Event
		if json.Unmarshal(msg.Data, &event) == nil {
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
