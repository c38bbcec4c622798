package proto

import (
	"bytes"
	"errors"
	"io"
	"testing"
)

func TestAnEarlyQueueReachesTheMachineThatStartsWholeAndOnce(t *testing.T) {
	for _, size := range []int{0, 10, maxEarly, 3 * maxEarly} {
		for _, sendsEarly := range []bool{true, false} {
			e, queued := &Early{attached: make(chan struct{})}, bytes.Repeat([]byte("0123456"), size)[:size]
			_, err := e.Write(queued)
			if _, lost := e.ReadGreeting(&recorder{Reader: bytes.NewReader(nil)}); err != nil || lost == nil {
				t.Fatalf("queueing gave %v, and a silent machine %v", err, lost)
			}
			machine, greet := &recorder{Reader: bytes.NewReader(Greeting{Version: Version}.Bytes())}, ReadGreeting
			if sendsEarly {
				greet = e.ReadGreeting
			}
			conn, err := greet(machine)
			if sent := machine.written.Len(); err != nil || sendsEarly && sent != min(size, maxEarly) {
				t.Fatalf("%d of %d bytes went ahead of the greeting: %v", sent, size, err)
			}
			e.Attach(conn)
			if _, err := e.Write([]byte("later")); err != nil || machine.written.String() != string(queued)+"later" {
				t.Errorf("of %d bytes and 5, the machine got %d: %v", size, machine.written.Len(), err)
			}
		}
	}
}

type recorder struct {
	io.Reader
	written bytes.Buffer
}

func (r *recorder) Write(p []byte) (int, error) { return r.written.Write(p) }
func (*recorder) Close() error                  { return nil }

func TestEarlyCallsFailIfNoGuestComes(t *testing.T) {
	client, _, err := NewEarlyClient()
	if err != nil {
		t.Fatal(err)
	}
	call, err := client.Open(t.Context(), KindConfigure)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(call.SendJSON(KindConfigure, Config{}), client.Close()); err != nil {
		t.Fatal(err)
	}
	if err := call.ReceiveDone(); !errors.Is(err, ErrBroken) {
		t.Errorf("the call ended with %v", err)
	}
}

func TestAParkedGuestGreetsOnlyItsClonesHost(t *testing.T) {
	hostData, guestData := socketPair(t)
	hostReset, guestReset := socketPair(t)
	heard := make(chan string)
	go func() {
		defer close(heard)
		conn, err := (&Line{Data: guestData, Reset: guestReset}).Accept()
		if err == nil {
			_, _ = io.WriteString(conn, "hello") // The host misses it otherwise.
			word, _ := io.ReadAll(io.LimitReader(conn, 5))
			heard <- string(word)
		}
	}()
	if err := (&Line{Data: hostData, Reset: hostReset}).Park(); err != nil {
		t.Fatal(err)
	}
	// It has no second port, and nothing that the first host had read.
	conn, err := (&Line{Data: hostData}).Resume()
	if err == nil {
		_, err = io.WriteString(conn, "early")
	}
	if word := <-heard; err != nil || word != "early" {
		t.Fatalf("the guest heard %q: %v", word, err)
	}
	if word, err := io.ReadAll(io.LimitReader(conn, 5)); string(word) != "hello" {
		t.Errorf("the host heard %q: %v", word, err)
	}
}
