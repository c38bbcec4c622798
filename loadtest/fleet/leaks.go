package fleet

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"

	"github.com/rekindle-vm/rekindle/checkpoint/natsstore"
	"github.com/rekindle-vm/rekindle/schemas"
)

// These checks read the stores and the host themselves, and trust no daemon.

// busyKeys are the prefixes of the keys that only unfinished work has.
var busyKeys = []string{
	"leases", "unpublished", "outbox:", "waiting", "line", "poked", "alarms", "seating:", "schedules", "webhooks",
	"index:running:", "index:seats:", "index:needs:", "index:active:", "index:holding:", "index:unfinished:",
}

// indexesWebhooks is true of the keys that list owners and receivers, and not deliveries.
// Servers clear those only when the last try's lease would have ended, half a minute later.
func indexesWebhooks(key string) bool {
	return strings.HasPrefix(key, "rekindle:webhooks") && strings.Count(key, ":") < 3
}

// AwaitIdle is for a fleet with no schedule, whose tasks have all ended. It returns once no VM, work message,
// lease, unpublished event, line, poke, alarm or pending webhook is left, or says what is when ctx ends.
func (f *Fleet) AwaitIdle(ctx context.Context) error {
	busy := func(key string) bool {
		return !indexesWebhooks(key) && slices.ContainsFunc(busyKeys, func(prefix string) bool { return strings.HasPrefix(key, "rekindle:"+prefix) })
	}
	return poll(ctx, "the fleet to be idle", func(ctx context.Context) error {
		return errors.Join(f.noVMs(), f.noMessages(ctx, "REKINDLE_SUBMIT", "REKINDLE_WORK"), f.noKeys(ctx, busy))
	})
}

// AwaitEmpty is for a fleet whose tasks have all been removed. It returns once no
// key, chunk, event or output is left, or says what is when ctx ends.
//
// It restarts the servers with a short retention, which is also how often they sweep.
func (f *Fleet) AwaitEmpty(ctx context.Context) error {
	ofTask := func(key string) bool {
		return key != "rekindle:meta" && !strings.HasPrefix(key, "rekindle:runners") && !indexesWebhooks(key)
	}
	ofRecord := func(key string) bool { return ofTask(key) && !strings.HasPrefix(key, "rekindle:usage:") }
	// The ledger comes first, or that retention would hide a task that was not removed.
	if err := poll(ctx, "the ledger to be empty", func(ctx context.Context) error { return f.noKeys(ctx, ofRecord) }); err != nil {
		return err
	}
	for _, n := range f.Servers {
		n.Stop(ctx)
		if err := n.Start(ctx, "--retention", "1s"); err != nil {
			return err
		}
	}
	return poll(ctx, "the streams to be empty", func(ctx context.Context) error {
		return errors.Join(f.noMessages(ctx, natsstore.Stream, schemas.ProgressStream, schemas.LogsStream), f.noKeys(ctx, ofTask))
	})
}

func (f *Fleet) noVMs() (err error) {
	for _, n := range f.Runners {
		folders, _ := filepath.Glob(filepath.Join(n.Dir, "vms", "vm-*")) // the pattern is sound
		if children := n.children(); len(children)+len(folders) > 0 {
			err = errors.Join(err, fmt.Errorf("%s has %d child processes and the VM folders %q", n.Name, len(children), folders))
		}
	}
	return err
}

func (f *Fleet) noMessages(ctx context.Context, streams ...string) (left error) {
	js, err := f.JetStream()
	if err != nil {
		return err
	}
	defer js.Conn().Close()
	for _, name := range streams {
		stream, err := js.Stream(ctx, name)
		if err != nil {
			return fmt.Errorf("read %s: %w", name, err)
		}
		if state := stream.CachedInfo().State; state.Msgs > 0 {
			left = errors.Join(left, fmt.Errorf("%s holds %d messages%s", name, state.Msgs, example(ctx, stream, state.FirstSeq)))
		}
	}
	return left
}

func example(ctx context.Context, stream jetstream.Stream, seq uint64) string {
	msg, err := stream.GetMsg(ctx, seq)
	if err != nil {
		return ""
	}
	return ", the first on " + msg.Subject
}

func (f *Fleet) noKeys(ctx context.Context, unwanted func(key string) bool) error {
	primary, err := f.agreedPrimary(ctx)
	if err != nil {
		return err
	}
	return OnRedis(f, primary, func(c *redis.Client) error {
		keys, err := c.Keys(ctx, "*").Result()
		if keys = slices.DeleteFunc(keys, func(key string) bool { return !unwanted(key) }); len(keys) > 0 {
			return fmt.Errorf("%d keys are left, such as %s", len(keys), keys[0])
		}
		return err
	})
}
