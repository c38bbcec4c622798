package sentinel

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// primary is one node's turn as the primary.
type primary struct {
	address string
	epoch   int64
	// turn ends at the next failover, and with it the dials that a frozen node is holding.
	turn context.Context
	end  context.CancelFunc
	// conns are guarded by the group's lock.
	conns map[*conn]bool
}

var (
	errReplaced  = errors.New("the primary has been replaced")
	errAbandoned = errors.New("it did not answer in time")
)

// moveTo ends the connections to the last primary, and takes the one that a view names.
func (g *Group) moveTo(v view) {
	if old := g.primary; old != nil {
		old.end()
		for c := range old.conns {
			c.end()
		}
	}
	g.primary = &primary{address: v.primary, epoch: v.epoch, conns: map[*conn]bool{}}
	g.primary.turn, g.primary.end = context.WithCancel(g.ctx)
}

func (g *Group) current() *primary {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.primary
}

// NewClient returns a client of whichever node is the primary. Close it before the group.
func (g *Group) NewClient() *redis.Client {
	return g.newClient(func(ctx context.Context, _, _ string) (net.Conn, error) { return g.dial(ctx, g.current()) })
}

func (g *Group) newClient(dial func(ctx context.Context, network, address string) (net.Conn, error)) *redis.Client {
	o := g.opts
	return redis.NewClient(&redis.Options{
		Addr: o.MasterName, Dialer: dial, DB: o.DB, Username: o.Username, Password: o.Password, ClientName: o.ClientName, Protocol: o.Protocol,
		DialTimeout: o.DialTimeout, ReadTimeout: o.ReadTimeout, WriteTimeout: o.WriteTimeout, ContextTimeoutEnabled: true,
		DialerRetries: 1, MaxRetries: o.MaxRetries, MinRetryBackoff: o.MinRetryBackoff, MaxRetryBackoff: o.MaxRetryBackoff,
		PoolSize: o.PoolSize, PoolTimeout: o.PoolTimeout, MinIdleConns: o.MinIdleConns, MaxIdleConns: o.MaxIdleConns,
		MaxActiveConns: o.MaxActiveConns, ConnMaxIdleTime: o.ConnMaxIdleTime, ConnMaxLifetime: o.ConnMaxLifetime,
	})
}

// Demote makes the primary of an epoch a replica of nothing. It then takes no write, and no
// replica can copy it. About 20 seconds later the Sentinels count it as down, and promote another.
func (g *Group) Demote(ctx context.Context, epoch int64) error {
	p := g.current()
	if p.epoch != epoch {
		return errReplaced
	}
	client := g.newClient(func(ctx context.Context, _, _ string) (net.Conn, error) { return g.dial(ctx, p) })
	_, err := client.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		tx.Do(ctx, "REPLICAOF", "127.0.0.1", 0)       // nothing can listen there
		tx.ClientKillByFilter(ctx, "TYPE", "replica") // those that are already waiting for a copy
		return nil
	})
	if err = errors.Join(err, client.Close()); err != nil {
		return fmt.Errorf("demote %s: %w", p.address, err)
	}
	return nil
}

func (g *Group) dial(ctx context.Context, p *primary) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.turn, cancel)()
	dialed, err := g.opts.Dialer(ctx, "tcp", p.address)
	if errors.Is(err, context.Canceled) { // which callers would take for their own cancellation
		err = errAbandoned
	}
	if err != nil {
		return nil, fmt.Errorf("connect to the primary at %s: %w", p.address, err)
	}
	socket := dialed
	if secure, ok := dialed.(*tls.Conn); ok {
		socket = secure.NetConn()
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	if p != g.primary {
		return nil, errors.Join(errReplaced, socket.Close())
	}
	c := &conn{Conn: dialed, socket: socket.(*net.TCPConn), group: g, to: p}
	p.conns[c] = true
	return c, nil
}

// conn is a connection that its group can end. It hides its socket from go-redis,
// which would take a TLS session ticket for a reply, and wait for the rest without a deadline.
type conn struct {
	net.Conn
	socket *net.TCPConn
	group  *Group
	to     *primary
	ended  atomic.Bool
}

// end shuts the socket down and leaves it open, so that its user meets an end of file, which go-redis retries.
func (c *conn) end() {
	c.ended.Store(true)
	_, _ = c.socket.CloseWrite(), c.socket.CloseRead() // they fail only if it is down already
}

func (c *conn) Write(p []byte) (int, error) {
	if c.ended.Load() {
		return 0, io.EOF
	}
	return c.Conn.Write(p)
}

func (c *conn) Close() error {
	c.group.mu.Lock()
	delete(c.to.conns, c)
	c.group.mu.Unlock()
	if c.ended.Load() {
		return c.socket.Close() // TLS would say goodbye first
	}
	return c.Conn.Close()
}
