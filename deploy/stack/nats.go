package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/jobs/disk"
)

// mostStorage is what a new built-in NATS reserves, on a disk with room to spare.
const mostStorage = 32 << 30

// startNATS embeds a NATS server that syncs every write, unless one was named.
func (s *Stack) startNATS(ctx context.Context) error {
	if s.cfg.Stores.NATSURL != "" {
		return nil
	}
	opts, err := s.natsOptions()
	if err != nil {
		return err
	}
	nats, err := s.runNATS(ctx, opts)
	if err != nil {
		return err
	}
	opts.Port = nats.Addr().(*net.TCPAddr).Port
	s.cfg.Stores.LocalDir = opts.StoreDir
	s.background(func(ctx context.Context) error { return s.superviseNATS(ctx, nats, opts) })
	if !isLoopback(s.cfg.NATSListen) {
		s.cfg.Log.Warn("the built-in NATS has no credentials: whoever reaches it can run code here, as any owner", "address", s.cfg.NATSListen)
	}
	s.NATSURL, s.cfg.Stores.NATSURL = nats.ClientURL(), nats.ClientURL()
	return nil
}

func (s *Stack) runNATS(ctx context.Context, opts *server.Options) (*server.Server, error) {
	nats, err := server.NewServer(opts.Clone())
	if err != nil {
		return nil, fmt.Errorf("start NATS: %w", err)
	}
	ctx, fatal := context.WithCancelCause(ctx)
	defer fatal(nil)
	nats.SetLogger(natsLog{s.cfg.Log, fatal}, false, false)
	nats.Start()
	for !nats.ReadyForConnections(25 * time.Millisecond) {
		if ctx.Err() != nil {
			stopNATS(nats)
			return nil, fmt.Errorf("start NATS (choose its address with --nats-listen): %w", context.Cause(ctx))
		}
	}
	return nats, nil
}

// superviseNATS restarts NATS once a full disk has room again: a stream that
// has failed one write takes no other until then.
func (s *Stack) superviseNATS(ctx context.Context, nats *server.Server, opts *server.Options) (err error) {
	for err == nil {
		select {
		case <-ctx.Done():
			stopNATS(nats)
			return nil
		case <-time.After(restartPause):
		}
		health := nats.Healthz(nil)
		if (strings.Contains(health.Error, "write error") || !nats.JetStreamEnabled()) && disk.HasRoom(opts.StoreDir) == nil {
			s.cfg.Log.Error("starting NATS again", "error", health.Error)
			stopNATS(nats)
			nats, err = s.runNATS(ctx, opts)
		}
	}
	return err
}

func stopNATS(nats *server.Server) {
	nats.Shutdown()
	nats.WaitForShutdown()
}

func (s *Stack) natsOptions() (*server.Options, error) {
	host, portText, err1 := net.SplitHostPort(s.cfg.NATSListen)
	port, err2 := strconv.ParseUint(portText, 10, 16)
	if errors.Join(err1, err2) != nil {
		return nil, fmt.Errorf("--nats-listen: %q is not HOST:PORT", s.cfg.NATSListen)
	}
	dir, err := s.subdir("nats")
	if err != nil {
		return nil, err
	}
	// NATS stops when its disk is full, so new streams get half of what is free.
	var stat unix.Statfs_t
	if entries, _ := os.ReadDir(dir); len(entries) == 0 && unix.Statfs(dir, &stat) == nil {
		s.cfg.Stores.Streams.Storage = cmp.Or(s.cfg.Stores.Streams.Storage, min(int64(stat.Bavail)*stat.Bsize/2, mostStorage))
	}
	return &server.Options{
		ServerName: "rekindle-dev", Host: host, Port: cmp.Or(int(port), server.RANDOM_PORT), NoSigs: true,
		JetStream: true, StoreDir: dir, SyncAlways: true,
		// The streams have their own limits. This one would otherwise follow the free space.
		JetStreamMaxStore: 1 << 50,
	}, nil
}

// natsLog passes on what NATS has to say of faults, and drops its chatter.
type natsLog struct {
	log   *slog.Logger
	fatal func(error)
}

func (l natsLog) Fatalf(format string, args ...any) { l.fatal(fmt.Errorf(format, args...)) }
func (l natsLog) Errorf(format string, args ...any) {
	l.log.Error("NATS: " + fmt.Sprintf(format, args...))
}
func (natsLog) Warnf(string, ...any)   {}
func (natsLog) Noticef(string, ...any) {}
func (natsLog) Debugf(string, ...any)  {}
func (natsLog) Tracef(string, ...any)  {}
