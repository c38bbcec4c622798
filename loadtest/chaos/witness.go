package chaos

import (
	"encoding/json"
	"net"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/schemas"
)

// witness takes the workers' testimony, which does not pass through the stores,
// and overhears the events.
type witness struct {
	listener net.Listener

	mu     sync.Mutex
	notes  map[string][]worker.Note
	events map[string][]schemas.Event
}

func newWitness() (*witness, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	w := &witness{listener: listener, notes: map[string][]worker.Note{}, events: map[string][]schemas.Event{}}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go w.hear(conn)
		}
	}()
	return w, nil
}

func (w *witness) port() int { return w.listener.Addr().(*net.TCPAddr).Port }

func (w *witness) close() error { return w.listener.Close() }

// hear serves one attempt, until that ends in whatever way.
func (w *witness) hear(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	for notes := json.NewDecoder(conn); ; {
		var note worker.Note
		if notes.Decode(&note) != nil {
			return
		}
		w.mu.Lock()
		w.notes[note.Task] = append(w.notes[note.Task], note)
		w.mu.Unlock()
		if _, err := conn.Write([]byte{'\n'}); err != nil {
			return
		}
	}
}

func (w *witness) subscribe(conn *nats.Conn) error {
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

func (w *witness) depose(a *Account) {
	w.mu.Lock()
	defer w.mu.Unlock()
	a.Testimony, a.Heard = w.notes[a.ID], w.events[a.ID]
}
