package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// A backup copies the ledger as it was at one moment, without stopping it. From that moment on,
// every script notes in a journal the old value of each member that it changes. The backup scans
// the keys at leisure, and then the journal, which puts right whatever the scan saw too late.
const (
	// backupKey holds the token of the backup under way. It expires, and so does the journal.
	backupKey = "rekindle:backup"
	// journalKey is a hash from "TYPE LENGTH KEYMEMBER" to "=VALUE", or to "" if there was none.
	journalKey = backupKey + ":journal"
	// keysAtOnce is few, since one key may hold megabytes.
	keysAtOnce = 32
)

// Format is the version of what a backup copies.
const Format = format

var holdScript = script("hold", "allow-oom")

var (
	// ErrBackingUp means that another backup is under way.
	ErrBackingUp = errors.New("another backup is under way, or died less than a minute ago")
	// ErrBackupLapsed means that a backup was not renewed in time, so what it needed may be gone.
	ErrBackupLapsed = errors.New("the backup stood still for too long, and deletions have resumed: run it again")
)

// copied reports whether a key belongs in a backup. The others describe these stores, or processes that are alive.
func copied(key string) bool {
	return key != metaKey && !strings.HasPrefix(key, backupKey) && !strings.HasPrefix(key, runnersKey) && !strings.HasPrefix(key, readersKey(""))
}

// Backup is the ledger at one moment. It also defers deletions, until it ends or is not renewed within its term.
type Backup struct {
	// Time is that moment, on Redis's clock.
	Time time.Time

	ledger *Ledger
	token  string
	term   time.Duration
}

// BeginBackup fixes the moment.
func (l *Ledger) BeginBackup(ctx context.Context, term time.Duration) (_ *Backup, err error) {
	b := &Backup{ledger: l, token: NewToken(), term: term}
	b.Time, err = b.hold(ctx, "begin", ErrBackingUp)
	return b, err
}

// Renew extends the backup by its term. It also proves that it has not lapsed so far.
func (b *Backup) Renew(ctx context.Context) error {
	_, err := b.hold(ctx, "renew", ErrBackupLapsed)
	return err
}

// End lets deletions resume.
func (b *Backup) End(ctx context.Context) error {
	_, err := b.hold(ctx, "end", nil)
	return err
}

func (b *Backup) hold(ctx context.Context, action string, refusal error) (time.Time, error) {
	reply, err := b.ledger.run(ctx, holdScript, nil, action, b.token, b.term.Milliseconds())
	if err != nil {
		return time.Time{}, err
	} else if reply.Val() == int64(0) {
		return time.Time{}, refusal
	}
	return time.UnixMilli(reply.Val().(int64)).UTC(), nil
}

// Record returns a record as it was, or nil if there was none. It must be called before Copy has returned.
func (b *Backup) Record(ctx context.Context, id string) (r *Record, _ error) {
	var now, then *redis.SliceCmd
	key := taskKey(id)
	err := b.ledger.exec(ctx, func(p pipeline) {
		now = p.HMGet(ctx, key, recordField)
		then = p.HMGet(ctx, journalKey, fmt.Sprintf("hash %d %s%s", len(key), key, recordField))
	})
	if err != nil {
		return nil, err
	}
	text, _ := now.Val()[0].(string)
	if old, changed := then.Val()[0].(string); changed {
		text = strings.TrimPrefix(old, "=")
	}
	if text == "" {
		return nil, nil
	}
	err = json.Unmarshal([]byte(text), &r)
	return r, err
}

// A Write is a Redis command that sets or removes one member of a key.
type Write []string

func set(kind, key, member, value string) Write {
	switch kind {
	case "hash":
		return Write{"HSET", key, member, value}
	case "zset":
		return Write{"ZADD", key, value, member}
	}
	return Write{"SET", key, value}
}

func unset(kind, key, member string) Write {
	switch kind {
	case "hash":
		return Write{"HDEL", key, member}
	case "zset":
		return Write{"ZREM", key, member}
	}
	return Write{"DEL", key}
}

// Copy visits the writes that, in their order, make the ledger as it was. It can be called once.
func (b *Backup) Copy(ctx context.Context, visit func(Write) error) error {
	l := b.ledger
	server, err := l.server(ctx)
	if err == nil {
		err = l.scanKeys(ctx, func(keys []string) error { return l.copyKeys(ctx, keys, visit) })
	}
	if err == nil {
		err = l.scanMembers(ctx, "hash", journalKey, "0", func(field, old string) error { return undo(field, old, visit) })
	}
	if err != nil {
		return err
	}
	// A scan's cursor means nothing to another server, so it may have missed keys.
	if now, err := l.server(ctx); err != nil {
		return err
	} else if now != server {
		return errors.New("the primary of Redis restarted or changed while it was read: run the backup again")
	}
	if err := b.Renew(ctx); err != nil {
		return err
	}
	return l.exec(ctx, func(p pipeline) { p.Do(ctx, "UNLINK", journalKey) })
}

// server names one run of one primary.
func (l *Ledger) server(ctx context.Context) (string, error) {
	info := l.redis.InfoMap(ctx, "server", "replication")
	if err := info.Err(); err != nil {
		return "", fmt.Errorf("read Redis's INFO: %w", err)
	}
	return info.Item("Server", "run_id") + " " + info.Item("Replication", "master_replid2"), nil
}

func undo(field, old string, visit func(Write) error) error {
	parts := strings.SplitN(field, " ", 3)
	if len(parts) < 3 { // it is when the journal began
		return nil
	}
	length, err := strconv.Atoi(parts[1])
	if err != nil || length > len(parts[2]) {
		return fmt.Errorf("the backup's journal has a malformed field %.100q", field)
	}
	kind, key, member := parts[0], parts[2][:length], parts[2][length:]
	if !copied(key) {
		return nil
	} else if value, existed := strings.CutPrefix(old, "="); existed {
		return visit(set(kind, key, member, value))
	}
	return visit(unset(kind, key, member))
}

// scanKeys visits the keys that belong in a backup, a few at a time.
func (l *Ledger) scanKeys(ctx context.Context, visit func(keys []string) error) error {
	for cursor := "0"; ; {
		next, found, err := scanReply(l.redis.Do(ctx, "SCAN", cursor, "MATCH", "rekindle:*", "COUNT", keysAtOnce))
		var keys []string
		for _, key := range found {
			if copied(key) {
				keys = append(keys, key)
			}
		}
		if err == nil && len(keys) > 0 {
			err = visit(keys)
		}
		if cursor = next; cursor == "0" || err != nil {
			return err
		}
	}
}

// copyKeys asks for the first page of all the keys together, since most have no second.
func (l *Ledger) copyKeys(ctx context.Context, keys []string, visit func(Write) error) error {
	kinds, pages := make([]*redis.Cmd, len(keys)), make([]*redis.Cmd, len(keys))
	pipe := l.redis.pipeline()
	for i, key := range keys {
		kinds[i] = pipe.Do(ctx, "TYPE", key)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return err
	}
	for i, key := range keys {
		switch kind := kinds[i].Val().(string); kind {
		case "hash", "zset":
			pages[i] = pipe.Do(ctx, scanCommand(kind, key, "0")...)
		case "string":
			pages[i] = pipe.Do(ctx, "MGET", key)
		case "none": // it has just been deleted
		default:
			return fmt.Errorf("key %s is a %s, which no ledger has", key, kind)
		}
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return err
	}
	for i, key := range keys {
		kind := kinds[i].Val().(string)
		if err := l.copyKey(ctx, kind, key, pages[i], func(member, value string) error { return visit(set(kind, key, member, value)) }); err != nil {
			return err
		}
	}
	return nil
}

func (l *Ledger) copyKey(ctx context.Context, kind, key string, first *redis.Cmd, visit func(member, value string) error) error {
	switch kind {
	case "none":
		return nil
	case "string":
		if value, exists := first.Val().([]any)[0].(string); exists {
			return visit("", value)
		}
		return nil
	}
	cursor, err := visitPage(first, visit)
	if cursor == "0" || err != nil {
		return err
	}
	return l.scanMembers(ctx, kind, key, cursor, visit)
}

func (l *Ledger) scanMembers(ctx context.Context, kind, key, cursor string, visit func(member, value string) error) (err error) {
	for {
		if cursor, err = visitPage(l.redis.Do(ctx, scanCommand(kind, key, cursor)...), visit); cursor == "0" || err != nil {
			return err
		}
	}
}

func scanCommand(kind, key, cursor string) []any {
	return []any{map[string]string{"hash": "HSCAN", "zset": "ZSCAN"}[kind], key, cursor, "COUNT", 256}
}

func visitPage(page *redis.Cmd, visit func(member, value string) error) (next string, _ error) {
	next, pairs, err := scanReply(page)
	for i := 0; i < len(pairs) && err == nil; i += 2 {
		err = visit(pairs[i], pairs[i+1])
	}
	return next, err
}

func scanReply(cmd *redis.Cmd) (next string, items []string, _ error) {
	reply, err := cmd.Slice()
	if err != nil {
		return "", nil, fmt.Errorf("scan the ledger: %w", err)
	}
	for _, item := range reply[1].([]any) {
		items = append(items, item.(string))
	}
	return reply[0].(string), items, nil
}
