package proto

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

// replay is a connection whose peer has sent these bytes.
type replay struct {
	net.Conn
	io.Reader
}

func (r replay) Read(p []byte) (int, error) { return r.Reader.Read(p) }
func (replay) Write(p []byte) (int, error)  { return len(p), nil }

func muxHeader(kind, flags byte, length uint32) []byte {
	return []byte{0, kind, 0, flags, 0, 0, 0, 1, byte(length >> 24), byte(length >> 16), byte(length >> 8), byte(length)}
}

func TestMuxFilterRefusesWhatWouldCostTheHostMemory(t *testing.T) {
	for name, header := range map[string][]byte{
		"new stream": muxHeader(muxWindowUpdate, muxSYN, 0),
		"ping":       muxHeader(2, muxSYN, 0),
		"huge frame": muxHeader(muxData, 0, muxWindow+1),
		"text":       []byte("hello, world"),
	} {
		passed, err := io.ReadAll(newMuxFilter(replay{Reader: bytes.NewReader(header)}))
		if len(passed) > 0 || !errors.Is(err, ErrViolation) {
			t.Errorf("%s: passed %q, with %v", name, passed, err)
		}
	}
}

func TestACallWaitsWhileTheGuestLeavesTooManyUnfinished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, guest := net.Pipe()
		finish := make(chan struct{})
		defer close(finish)
		go func() { _ = Handlers{KindScan: func(Frame, *Stream) error { <-finish; return nil }}.Serve(guest) }()
		conn, err := ReadGreeting(host)
		if err != nil {
			t.Fatal(err)
		}
		client, err := NewClient(conn)
		if err != nil {
			t.Fatal(err)
		}
		abandon := func() error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			stream, err := client.Open(ctx, KindScan)
			if err != nil {
				return err
			}
			return errors.Join(stream.Send(KindScan, nil), stream.Close())
		}
		for range maxOpenStreams {
			if err := abandon(); err != nil {
				t.Fatal(err)
			}
		}
		if err := abandon(); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a call beyond the cap gave %v", err)
		}
		time.AfterFunc(time.Second/2, func() { finish <- struct{}{} })
		if err := abandon(); err != nil {
			t.Errorf("a call for which the guest made room gave %v", err)
		}
		time.AfterFunc(time.Second/2, func() { _ = guest.Close() })
		if err := abandon(); !errors.Is(err, ErrBroken) {
			t.Errorf("a call that waited while the connection broke gave %v", err)
		}
	})
}

func TestCutOffDataIsNoEOF(t *testing.T) {
	stream := Stream{conn: replay{Reader: bytes.NewReader([]byte{byte(KindData), 0, 0, 0, 1, 'x'})}}
	if data, err := io.ReadAll(stream.Reader()); string(data) != "x" || !errors.Is(err, ErrBroken) || errors.Is(err, io.EOF) {
		t.Errorf("got %q, %v", data, err)
	}
}

func FuzzMuxFilter(f *testing.F) {
	f.Add(append(muxHeader(muxData, 2, 2), "hi"...))
	f.Add(append(muxHeader(muxWindowUpdate, 4, 1<<31), muxHeader(muxData, 0, 9)...))
	f.Add(muxHeader(muxData, 0, 1<<32-1))
	f.Fuzz(func(t *testing.T, input []byte) {
		g := newMuxFilter(replay{Reader: bytes.NewReader(input)})
		passed, _ := io.ReadAll(g)
		if !bytes.HasPrefix(input, passed) || cap(g.frame) > 2*muxWindow {
			t.Errorf("passed %q, holding %d bytes", passed, cap(g.frame))
		}
	})
}

func FuzzReceive(f *testing.F) {
	f.Add(append([]byte{byte(KindDone), 0, 0, 0, 15}, `{"Message":"x"}`...))
	f.Add([]byte{byte(KindCheckpoint), 255, 255, 255, 255})
	f.Add([]byte{byte(KindConfigure), 0, 63, 0, 0})
	f.Fuzz(func(t *testing.T, input []byte) {
		stream := Stream{conn: replay{Reader: bytes.NewReader(input)}}
		for {
			err := stream.ReceiveDone()
			if cap(stream.in) > 2*MaxDocument {
				t.Fatalf("holding %d bytes", cap(stream.in))
			}
			if errors.Is(err, ErrBroken) {
				return
			}
		}
	})
}
