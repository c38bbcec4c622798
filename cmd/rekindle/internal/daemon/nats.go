package daemon

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/jobs/disk"
)

// maxStorage is what a new built-in NATS reserves, on a disk with room to spare.
const maxStorage = 32 << 30

// natsURLFile, in the built-in NATS's folder, says how to reach it.
const natsURLFile = "url"

// startNATS embeds a NATS server that syncs every write, unless --nats-url is set.
func (d *Daemon) startNATS(ctx context.Context) error {
	if d.cfg.Stores.NATSURL != "" {
		return nil
	}
	opts, err := d.natsOptions()
	if err != nil {
		return err
	}
	// Whoever can use NATS can act as any owner, so it is no more open than the API.
	urlFile := filepath.Join(opts.StoreDir, natsURLFile)
	if d.cfg.TokenFile != "" || !isLoopback(d.cfg.NATSListen) {
		opts.Username, opts.Password = "rekindle", natsPassword(urlFile)
	}
	nats, err := d.runNATS(ctx, opts)
	if err != nil {
		return err
	}
	opts.Port = nats.Addr().(*net.TCPAddr).Port
	d.cfg.Stores.LocalDir = opts.StoreDir
	d.background(func(ctx context.Context) error { return d.superviseNATS(ctx, nats, opts) })
	d.NATSURL, d.cfg.Stores.NATSURL = nats.ClientURL(), nats.ClientURL()
	if opts.Password == "" {
		return os.WriteFile(urlFile, []byte(d.NATSURL+"\n"), 0o600) // for `rekindle backup`
	}
	address := url.URL{Scheme: "nats", User: url.UserPassword(opts.Username, opts.Password), Host: strings.TrimPrefix(d.NATSURL, "nats://")}
	d.cfg.Stores.NATSURL = address.String()
	d.cfg.Log.Info("the built-in NATS needs a password: connect with the URL in this file", "file", urlFile)
	return os.WriteFile(urlFile, []byte(address.String()+"\n"), 0o600)
}

// natsPassword returns the password saved in urlFile, so that publishers can reconnect
// after a restart, or else a new one.
func natsPassword(urlFile string) string {
	text, _ := os.ReadFile(urlFile) // there is none on the first start
	var saved string
	if address, err := url.Parse(strings.TrimSpace(string(text))); err == nil {
		saved, _ = address.User.Password()
	}
	return cmp.Or(saved, rand.Text())
}

func (d *Daemon) runNATS(ctx context.Context, opts *server.Options) (*server.Server, error) {
	nats, err := server.NewServer(opts.Clone())
	if err != nil {
		return nil, fmt.Errorf("start NATS: %w", err)
	}
	ctx, fatal := context.WithCancelCause(ctx)
	defer fatal(nil)
	nats.SetLogger(natsLog{d.cfg.Log, fatal}, false, false)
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
func (d *Daemon) superviseNATS(ctx context.Context, nats *server.Server, opts *server.Options) (err error) {
	for err == nil {
		select {
		case <-ctx.Done():
			stopNATS(nats)
			return nil
		case <-time.After(restartDelay):
		}
		health := nats.Healthz(nil)
		if (strings.Contains(health.Error, "write error") || !nats.JetStreamEnabled()) && disk.HasRoom(opts.StoreDir) == nil {
			d.cfg.Log.Error("starting NATS again", "error", health.Error)
			stopNATS(nats)
			nats, err = d.runNATS(ctx, opts)
		}
	}
	return err
}

func stopNATS(nats *server.Server) {
	nats.Shutdown()
	nats.WaitForShutdown()
}

func (d *Daemon) natsOptions() (*server.Options, error) {
	host, portText, err1 := net.SplitHostPort(d.cfg.NATSListen)
	port, err2 := strconv.ParseUint(portText, 10, 16)
	if errors.Join(err1, err2) != nil {
		return nil, fmt.Errorf("--nats-listen: %q is not HOST:PORT", d.cfg.NATSListen)
	}
	dir, err := d.subdir("nats")
	if err != nil {
		return nil, err
	}
	// NATS stops when its disk is full, so new streams get half of what is free.
	var stat unix.Statfs_t
	if entries, _ := os.ReadDir(dir); len(entries) == 0 && unix.Statfs(dir, &stat) == nil {
		d.cfg.Stores.Streams.Storage = cmp.Or(d.cfg.Stores.Streams.Storage, min(int64(stat.Bavail)*stat.Bsize/2, maxStorage))
	}
	return &server.Options{
		ServerName: "rekindle-dev", Host: host, Port: cmp.Or(int(port), server.RANDOM_PORT), NoSigs: true,
		JetStream: true, StoreDir: dir, SyncAlways: true,
		// The streams have their own limits. This one would otherwise follow the free space.
		JetStreamMaxStore: 1 << 50,
	}, nil
}

// natsLog logs NATS's errors, and drops its other messages.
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
