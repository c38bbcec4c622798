package ledger

import (
	"context"
	"embed"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
)

//go:embed scripts
var sources embed.FS

// All but growScript run when Redis is full, so that a full ledger can drain.
var (
	loadScript      = script("load", "no-writes")
	runnersScript   = script("runners", "no-writes")
	backlogScript   = script("backlog", "no-writes")
	growScript      = script("commit", "", "line")
	commitScript    = script("commit", "allow-oom", "line")
	renewScript     = script("renew", "allow-oom")
	heartbeatScript = script("heartbeat", "allow-oom")
	trimScript      = script("trim", "allow-oom")
	reportScript    = script("report", "allow-oom")
	barrierScript   = script("barrier", "allow-oom")

	scripts []*redis.Script
)

// script joins the prelude, any other files that it uses, and its own.
func script(name, flags string, uses ...string) *redis.Script {
	source := "#!lua flags=" + flags
	for _, file := range slices.Concat([]string{"prelude"}, uses, []string{name}) {
		text, err := sources.ReadFile("scripts/" + file + ".lua")
		if err != nil {
			panic(err) // they are embedded
		}
		source += "\n" + string(text)
	}
	s := redis.NewScript(source)
	scripts = append(scripts, s)
	return s
}

// run runs one script through exec.
func (l *Ledger) run(ctx context.Context, s *redis.Script, keys []string, args ...any) (cmd *redis.Cmd, err error) {
	err = l.exec(ctx, func(p pipeline) { cmd = s.EvalSha(ctx, p, keys, args...) })
	return cmd, err
}

// exec sends the commands that queue adds. When it returns nil, no failover can
// undo what they wrote, or what they read.
func (l *Ledger) exec(ctx context.Context, queue func(pipeline)) error {
	err := l.execOnce(ctx, queue)
	if redis.HasErrorPrefix(err, "NOSCRIPT") { // Redis has restarted or failed over
		if err = l.loadScripts(ctx); err == nil {
			err = l.execOnce(ctx, queue)
		}
	}
	switch {
	case err == nil:
		return nil
	case redis.IsOOMError(err):
		return fmt.Errorf("%w: Redis has reached maxmemory", ErrFull)
	default:
		l.estimate.forget()
		return fmt.Errorf("redis: %w", err)
	}
}

func (l *Ledger) execOnce(ctx context.Context, queue func(pipeline)) error {
	pipe := l.redis.pipeline()
	queue(pipe)
	confirm := l.replication.follow(ctx, pipe)
	if _, err := pipe.Exec(ctx); err != nil {
		return err
	}
	return confirm()
}

func (l *Ledger) loadScripts(ctx context.Context) error {
	for _, s := range scripts {
		if err := s.Load(ctx, l.redis).Err(); err != nil {
			return fmt.Errorf("load scripts (Rekindle needs Redis 7 or later): %w", err)
		}
	}
	return nil
}
