package sandboxes

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

// noise is the same bytes at each call.
func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func testStreaming(t *testing.T, _ *world, b box) {
	stdin, typed := io.Pipe()
	printed, stdout := io.Pipe()
	var stderr strings.Builder
	go func() {
		exit, err := b.Stream(rig.Context(t), shell(`read -r word; echo "$word?"; cat; echo end >&2`), client.Streams{Stdin: stdin, Stdout: stdout, Stderr: &stderr})
		if exit.ExitCode != 0 {
			err = fmt.Errorf("%+v", exit)
		}
		stdout.CloseWithError(err)
	}()
	// The answer comes while the input is still open.
	_, err := io.WriteString(typed, "there\n")
	check(t, err)
	output := bufio.NewReader(printed)
	line, err := output.ReadString('\n')
	check(t, err)
	equal(t, line, "there?\n")

	const size = 2 << 20
	go func() {
		_, err := io.Copy(typed, noise(size))
		typed.CloseWithError(err)
	}()
	equal(t, digest(t, output), digest(t, noise(size)))
	equal(t, stderr.String(), "end\n")
}

// frail is a connection that breaks once it has read so much.
type frail struct {
	net.Conn
	left int
}

func (c *frail) Read(p []byte) (int, error) {
	if c.left == 0 {
		_ = c.Close() // the read below says so
	}
	n, err := c.Conn.Read(p[:max(min(len(p), c.left), 1)])
	c.left -= n
	return n, err
}

// A client reconnects to a long command, and no output is lost. There is more of
// it than the runner keeps, so the command has to wait for its reader.
func testReconnecting(t *testing.T, w *world, b box) {
	var dials atomic.Int32
	transport := &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		dials.Add(1)
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return &frail{conn, 3_000_001}, err
	}}
	defer transport.CloseIdleConnections()
	c, err := client.New(w.URL, client.WithToken(w.Token), client.WithHTTPClient(&http.Client{Transport: transport}))
	check(t, err)

	const piece, rounds = 1_000_003, 20
	check(t, b.WriteFile(rig.Context(t), "/tmp/piece", noise(piece)))
	var got, want bytes.Buffer
	for n := range rounds {
		_, err := want.ReadFrom(noise(piece))
		check(t, err)
		fmt.Fprintln(&want, n+1)
	}
	exit, err := c.Sandbox(b.ID()).Stream(rig.Context(t), shell("for n in $(seq 20); do cat /tmp/piece; echo $n; done; exit 7"), client.Streams{Stdout: &got})
	check(t, err)
	if exit.ExitCode != 7 || dials.Load() < 7 || !bytes.Equal(got.Bytes(), want.Bytes()) {
		t.Errorf("%+v after %d connections, with %d bytes of %d", exit, dials.Load(), got.Len(), want.Len())
	}
}

// The newest output is kept, and a late reader is told of the gap.
func testLateReader(t *testing.T, w *world, b box) {
	const kept, extra = 16 << 20, 1000
	ctx := rig.Context(t)
	id := b.start(shell(fmt.Sprintf("dd if=/dev/zero bs=1M count=16 2>/dev/null; head -c %d /dev/zero", extra)))
	_, err := b.Attach(ctx, id, client.Streams{}) // the first reader is waited for
	check(t, err)
	_, err = b.Attach(ctx, id, client.Streams{})
	refused(t, err, client.ErrOutputLost)

	var (
		output  bytes.Buffer
		skipped int64
	)
	exit, err := b.Attach(ctx, id, client.Streams{Stdout: &output, Skipped: func(n int64) { skipped += n }})
	check(t, err)
	equal(t, exit, schemas.Exit{})
	equal(t, [2]int{int(skipped), output.Len()}, [2]int{extra, kept})

	late := w.CLI(t, "sandbox", "attach", b.ID(), id)
	equal(t, [2]int{late.Code, len(late.Stdout)}, [2]int{125, kept})
	rig.Contains(t, late.Stderr, "1000 bytes of output are no longer kept; the command exited with code 0")
	check(t, b.RemoveProcess(ctx, id))
}
