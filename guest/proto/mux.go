package proto

import (
	"io"
	"math"
	"sync"

	"github.com/hashicorp/yamux"
)

// muxConfig has no timer of any kind, because a VM may be paused for any time.
func muxConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = math.MaxInt64
	config.StreamOpenTimeout = 0
	config.StreamCloseTimeout = 0
	config.MaxStreamWindowSize = muxWindow
	config.LogOutput = io.Discard
	return config
}

// muxConn is a connection as yamux is given it.
//
// Once a session begins to shut down, each of its blocked reads spins until the connection is closed and
// the session's reader has stopped. On a busy processor that takes a time slice for each. So a session
// is ended with hangUp, which stops its reader first, and its own Close waits for nothing.
type muxConn struct {
	io.ReadWriter
	hangUp func()
}

func newMuxConn(conn io.ReadWriteCloser) muxConn {
	return muxConn{conn, sync.OnceFunc(func() { _ = conn.Close() })} // It has nothing left to deliver.
}

func (c muxConn) Close() error {
	go c.hangUp()
	return nil
}
