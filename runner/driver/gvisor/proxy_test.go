package gvisor

import (
	"errors"
	"net"
	"testing"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

func connect(t *testing.T, handlers proto.Handlers) *proto.Client {
	ours, theirs := net.Pipe()
	go handlers.Serve(theirs) //nolint:errcheck // It ends with the client.
	conn, err := proto.ReadGreeting(ours)
	must(t, err)
	client, err := proto.NewClient(conn)
	must(t, err)
	t.Cleanup(func() { must(t, client.Close()) })
	return client
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheProxyDoesNotAnswerForAnInitThatHasEnded(t *testing.T) {
	p := &proxy{init: connect(t, proto.Handlers{proto.KindAttach: nil})}
	must(t, p.init.Close())
	runner := connect(t, passOnBreaks(proto.Handlers{proto.KindAttach: p.forward}))

	call, err := runner.Open(t.Context(), proto.KindAttach)
	must(t, err)
	must(t, call.SendJSON(proto.KindAttach, 1))
	if err := call.ReceiveDone(); !errors.Is(err, proto.ErrBroken) {
		t.Errorf("got the answer %v, want the call to break", err)
	}
}
