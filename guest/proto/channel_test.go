package proto

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// breaking is a connection that ends after some bytes have been written, even in mid-frame.
type breaking struct {
	net.Conn
	left int
}

func (b *breaking) Write(p []byte) (int, error) {
	n, err := b.Conn.Write(p[:min(len(p), b.left)])
	if b.left -= n; b.left == 0 {
		return n, errors.Join(io.ErrClosedPipe, b.Close())
	}
	return n, err
}

// end is one side of a channel, with what it sends and what it has received.
type end struct {
	*Channel
	sent, received []byte
}

func newEnd(seed byte) *end {
	e := &end{Channel: NewChannel(), sent: make([]byte, 6*channelWindow)}
	source := rand.NewChaCha8([32]byte{seed})
	_, _ = source.Read(e.sent)
	go func() {
		for rest, random := e.sent, rand.New(source); len(rest) > 0; {
			n := min(len(rest), 1+random.IntN(1<<random.IntN(17)))
			_, rest = e.Send(KindData, rest[:n]), rest[n:]
		}
	}()
	return e
}

func TestAChannelDeliversEachFrameOnceAcrossBrokenStreams(t *testing.T) {
	for seed := range byte(8) {
		synctest.Test(t, func(t *testing.T) {
			random, ends := rand.New(rand.NewPCG(uint64(seed), 0)), []*end{newEnd(seed), newEnd(seed + 100)}
			streams := 0
			for ; slices.ContainsFunc(ends, func(e *end) bool { return len(e.received) < len(e.sent) }); streams++ {
				a, b := net.Pipe()
				var carrying sync.WaitGroup
				for i, conn := range []net.Conn{a, b} {
					stream := newStream(&breaking{conn, 1 + random.IntN(2*channelWindow)})
					carrying.Go(func() {
						err := ends[i].Carry(stream, func(frame Frame) error {
							ends[i].received = append(ends[i].received, frame.Payload...)
							return nil
						})
						if !errors.Is(err, ErrBroken) {
							t.Errorf("seed %d: a stream ended with %v", seed, err)
						}
					})
				}
				synctest.Wait()
				_ = a.Close()
				carrying.Wait()
			}
			if !bytes.Equal(ends[0].received, ends[1].sent) || !bytes.Equal(ends[1].received, ends[0].sent) || streams < 3 {
				t.Errorf("seed %d: other bytes arrived than were sent, over %d streams", seed, streams)
			}
		})
	}
}

func TestALateAcknowledgementOnTheOldStreamDoesNotStallTheNew(t *testing.T) {
	c, ignore := NewChannel(), func(Frame) error { return nil }
	connect := func() *Stream {
		ours, theirs := net.Pipe()
		t.Cleanup(func() { _ = ours.Close() })
		_ = ours.SetDeadline(time.Now().Add(time.Minute))
		go func() { _ = c.Carry(newStream(theirs), ignore) }()
		return newStream(ours)
	}
	expect := func(stream *Stream, want Frame) {
		t.Helper()
		if got, err := stream.Receive(); err != nil || got.Kind != want.Kind || !bytes.Equal(got.Payload, want.Payload) {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
	}
	output, exit := Frame{KindStdout, []byte("one")}, Frame{KindExit, []byte("{}")}
	old := connect()
	_ = c.send(output)
	expect(old, output)
	next := connect()
	time.Sleep(10 * time.Millisecond) // for the new stream to begin, if it is going to
	if err := errors.Join(old.send(offsetFrame(KindAck, output.size())), old.Close(), c.send(exit)); err != nil {
		t.Fatal(err)
	}
	expect(next, offsetFrame(KindOffset, output.size()))
	expect(next, exit)
}

func TestRepeatedFramesArePaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		frames := bytes.Repeat(Frame{Kind: KindStdout}.appendTo(nil), 3*repeatRate)
		c, began := NewChannel(), time.Now()
		c.received = int64(len(frames))
		err := c.Carry(newStream(replay{Reader: bytes.NewReader(frames)}), func(f Frame) error { return f.Unexpected() })
		if took := time.Since(began); !errors.Is(err, ErrBroken) || took < time.Second {
			t.Errorf("they were dropped in %s, with %v", took, err)
		}
	})
}

func TestASenderWaitsOnceItsWindowIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, sent := NewChannel(), 0
		go func() {
			for c.Send(KindStdout, make([]byte, MaxData)) == nil {
				sent += MaxData
			}
		}()
		if synctest.Wait(); sent != channelWindow {
			t.Errorf("%d bytes were taken with no stream", sent)
		}
		c.Close()
	})
}

func socketPair(t *testing.T) (host, guest *os.File) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	host, guest = os.NewFile(uintptr(fds[0]), "host"), os.NewFile(uintptr(fds[1]), "guest")
	t.Cleanup(func() { _, _ = host.Close(), guest.Close() })
	return host, guest
}

func TestALineLetsNothingOfOneConnectionIntoTheNext(t *testing.T) {
	hostData, guestData := socketPair(t)
	hostReset, guestReset := socketPair(t)
	host, guest := Line{Data: hostData, Reset: hostReset}, Line{Data: guestData, Reset: guestReset}
	// Each end says a word, and then fills the line with what is never read.
	talk := func(conn io.ReadWriter, say byte) (heard []byte, _ error) {
		go func() { _, _ = conn.Write(append([]byte{say}, make([]byte, 1<<20)...)) }()
		heard = make([]byte, 2)
		_, err := io.ReadFull(conn, heard)
		return heard, err
	}
	for round := byte(1); round <= 20; round++ {
		var ends sync.WaitGroup
		for _, connect := range []func() (io.ReadWriteCloser, error){host.Dial, guest.Accept} {
			ends.Go(func() {
				conn, err := connect()
				if err != nil {
					t.Error(err)
				} else if heard, err := talk(conn, round); err != nil || !bytes.Equal(heard, []byte{round, 0}) {
					t.Errorf("connection %d began with %v, %v", round, heard, err)
				}
			})
		}
		ends.Wait()
	}
}

func TestGreetings(t *testing.T) {
	want := Greeting{Version, []Kind{KindRun, KindAttach, 63}} // the last is a newer guest's
	conn, err := ReadGreeting(replay{Reader: bytes.NewReader(append(want.Bytes(), "next"...))})
	if rest, _ := io.ReadAll(conn); err != nil || !slices.Equal(conn.Greeting.Calls, want.Calls) || string(rest) != "next" {
		t.Errorf("read %+v and left %q: %v", conn.Greeting, rest, err)
	}
	for _, other := range [][]byte{[]byte("rekindle\n"), []byte("login: \n\n"), Greeting{Version: Version + 1}.Bytes()} {
		if _, err := ReadGreeting(replay{Reader: bytes.NewReader(other)}); err == nil || !bytes.Contains([]byte(err.Error()), []byte("not this version's")) {
			t.Errorf("%q gave %v", other, err)
		}
	}
}
