package fleet

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestACutLinkDeliversLateAndAResetOneNever(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	entrance, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	link := newLink(listener.Addr().String(), nil)
	defer link.close()
	go accept(entrance, func(net.Addr) *Link { return link })
	caller, err := net.Dial("tcp", entrance.Addr().String())
	must(t, err)
	node, err := listener.Accept()
	must(t, err)
	defer func() { must(t, errors.Join(caller.Close(), node.Close(), entrance.Close(), listener.Close())) }()
	sendOverCut := func() {
		link.Cut()
		_, err := caller.Write([]byte{1})
		must(t, err)
	}
	expect := func(within time.Duration, want error) {
		t.Helper()
		must(t, node.SetDeadline(time.Now().Add(within)))
		if _, err := node.Read(make([]byte, 1)); !errors.Is(err, want) {
			t.Fatalf("the node read with the error %v, want %v", err, want)
		}
	}

	sendOverCut()
	expect(100*time.Millisecond, os.ErrDeadlineExceeded)
	link.Heal()
	expect(time.Minute, nil)

	sendOverCut()
	link.Reset()
	link.Heal()
	expect(time.Minute, io.EOF)
}
