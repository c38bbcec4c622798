package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/jobs/client"
)

func sandboxForwardCommand() *cobra.Command {
	return connected(&cobra.Command{
		Use:   "forward ID [[ADDRESS:]LOCAL:]PORT...",
		Short: "Tunnel local ports to a sandbox's, until Ctrl-C",
		Long: `Listen on local ports, and carry each connection to a TCP port on the sandbox's
localhost. LOCAL defaults to PORT, and 0 picks a free one. ADDRESS defaults to
127.0.0.1; whoever can reach it needs no token.

A connection wakes the sandbox, and keeps it awake while it is open.`,
		Example: `  rekindle sandbox forward db 5432
  rekindle sandbox forward chat 8080:80 0:9229`,
		Args: argCount(2, unlimited, "a sandbox's id and one or more ports, such as 5432 or 8080:80"),
	}, forward)
}

func forward(ctx context.Context, s session, args []string) error {
	box := s.Sandbox(args[0])
	if _, err := box.Status(ctx); err != nil {
		return err
	}
	var forwarders []forwarder
	for _, arg := range args[1:] {
		address, port, err := parseForward(arg)
		if err != nil {
			return err
		}
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if err != nil {
			return fmt.Errorf("%w; name another local port, as in 0:%d", err, port)
		}
		defer discard(listener)
		forwarders = append(forwarders, forwarder{s.console, box, port, listener})
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, f := range forwarders {
		group.Go(func() error { return f.serve(ctx) })
	}
	return group.Wait()
}

// parseForward reads [[ADDRESS:]LOCAL:]PORT.
func parseForward(text string) (address string, port int, _ error) {
	address, last := text, text
	if i := strings.LastIndex(text, ":"); i >= 0 {
		address, last = text[:i], text[i+1:]
	}
	if !strings.Contains(address, ":") {
		address = ":" + address
	}
	host, local, _ := net.SplitHostPort(address) // local is then empty, and refused
	_, localErr := strconv.ParseUint(local, 10, 16)
	number, err := strconv.ParseUint(last, 10, 16)
	if localErr != nil || err != nil || number == 0 {
		return "", 0, fmt.Errorf("%q is not PORT, LOCAL:PORT or ADDRESS:LOCAL:PORT, with ports from 1 to 65535", text)
	}
	return net.JoinHostPort(cmp.Or(host, "127.0.0.1"), local), int(number), nil
}

// forwarder carries a listener's connections to one port of a sandbox.
type forwarder struct {
	*console
	box      *client.Sandbox
	port     int
	listener net.Listener
}

func (f forwarder) serve(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { discard(f.listener) })()
	if err := f.printLine(fmt.Sprintf("%s -> %s:%d", f.listener.Addr(), f.box.ID(), f.port)); err != nil {
		return err
	}
	for {
		conn, err := f.listener.Accept()
		if err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		go f.proxy(ctx, conn.(*net.TCPConn))
	}
}

func (f forwarder) proxy(ctx context.Context, local *net.TCPConn) {
	// A reset, unlike a close, cannot pass for the end of the data.
	reset := func() { _, _ = local.SetLinger(0), local.Close() }
	tunnel, err := f.box.Dial(ctx, f.port)
	if err != nil {
		f.notify("%v", err)
		reset()
		return
	}
	defer discard(tunnel)
	defer discard(local)
	ended := make(chan error, 2)
	go func() { ended <- copyAndCloseWrite(tunnel, local) }()
	go func() { ended <- copyAndCloseWrite(local, tunnel) }()
	for range cap(ended) {
		if <-ended != nil {
			reset()
			return
		}
	}
}

type halfCloser interface {
	io.Writer
	CloseWrite() error
}

// copyAndCloseWrite copies one direction of a connection, and then closes that direction.
func copyAndCloseWrite(to halfCloser, from io.Reader) error {
	if _, err := io.Copy(to, from); err != nil {
		return err
	}
	return to.CloseWrite()
}

func sandboxURLCommand() *cobra.Command {
	var plain, asJSON bool
	cmd := &cobra.Command{
		Use:   "url ID PORT",
		Short: "Print a URL at which a browser reaches a sandbox's port",
		Long: `Print a URL at which a browser reaches a sandbox's port. Unless the port is public,
that is a link which must be opened within five minutes, and which lets in whoever
has it. A request wakes the sandbox.`,
		Example: `  rekindle sandbox url chat 3000
  curl -H "Authorization: Bearer $REKINDLE_TOKEN" "$(rekindle sandbox url --plain chat 3000)"`,
		Args: argCount(2, 2, "a sandbox's id and a port"),
	}
	cmd.Flags().BoolVar(&plain, "plain", false, "print the lasting URL, which needs a token unless the port is public")
	addJSONFlag(cmd, &asJSON, "both")
	return connected(cmd, func(ctx context.Context, s session, args []string) error {
		port, err := strconv.ParseUint(args[1], 10, 16)
		if err != nil || port == 0 {
			return fmt.Errorf("%q is not a port from 1 to 65535", args[1])
		}
		switch url, err := s.Sandbox(args[0]).URL(ctx, int(port)); {
		case err != nil:
			return err
		case asJSON:
			return s.printJSON(url)
		case plain || url.Public:
			return s.printLine(url.URL)
		default:
			return s.printLine(url.Link)
		}
	})
}
