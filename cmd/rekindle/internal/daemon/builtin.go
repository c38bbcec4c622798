package daemon

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// These steps give a command other than `rekindle dev` the stores in its folder.

func (c Config) hasBuiltInStores() bool { return c.Stores.NATSURL == "" || c.Stores.RedisURL == "" }

// startBuiltInStores runs them for this process alone.
func (d *Daemon) startBuiltInStores(ctx context.Context) error {
	if !d.cfg.hasBuiltInStores() {
		return nil
	}
	if err := d.lockDir(ctx); err != nil {
		return err
	}
	if err := d.startRedis(ctx); err != nil || d.cfg.Stores.NATSURL != "" {
		return err
	}
	d.cfg.NATSListen = "127.0.0.1:0"
	opts, err := d.natsOptions()
	if err != nil {
		return err
	}
	opts.Authorization = rand.Text()
	nats, err := d.runNATS(ctx, opts)
	if err != nil {
		return err
	}
	d.onClose(func() error {
		stopNATS(nats)
		return nil
	})
	d.cfg.Stores.NATSURL = fmt.Sprintf("nats://%s@%s", opts.Authorization, nats.Addr())
	return nil
}

// reachBuiltInStores uses those of a daemon that is running, or else starts them.
func (d *Daemon) reachBuiltInStores(ctx context.Context) error {
	stores := &d.cfg.Stores
	for name, url := range map[string]string{"nats": stores.NATSURL, "redis": stores.RedisURL} {
		if url == "" && !exists(filepath.Join(d.cfg.Dir, name)) {
			return fmt.Errorf("%s holds no stores of `rekindle dev`: name its folder with --dir, or a fleet's stores with --nats-url and --redis-url", d.cfg.Dir)
		}
	}
	if err := d.startBuiltInStores(ctx); !errors.Is(err, errDirInUse) {
		return err
	}
	if stores.NATSURL == "" {
		url, err := os.ReadFile(filepath.Join(d.cfg.Dir, "nats", natsURLFile))
		if err != nil {
			return fmt.Errorf("find the NATS of the rekindle that is using %s: %w", d.cfg.Dir, err)
		}
		stores.NATSURL = strings.TrimSpace(string(url))
	}
	if stores.RedisURL == "" {
		folder, err := os.Open(filepath.Join(d.cfg.Dir, "redis"))
		if err != nil {
			return err
		}
		d.onClose(folder.Close)
		stores.RedisURL = fmt.Sprintf("unix:///proc/self/fd/%d/%s", folder.Fd(), redisSocket) // see startRedis
	}
	return nil
}
