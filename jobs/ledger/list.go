package ledger

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Kind is what a record is of.
type Kind int

// The kinds.
const (
	Tasks Kind = iota
	Sandboxes
	Images
	Secrets
	Schedules
)

var kindNames = map[Kind]string{Tasks: "tasks", Sandboxes: "sandboxes", Images: "images", Secrets: "secrets", Schedules: "schedules"}

// Filter selects records of one kind. Other zero fields match all.
type Filter struct {
	Kind  Kind
	State schemas.State
	Owner string
	Tags  map[string]string
	// Parent selects the tasks that one has spawned.
	Parent string
	// Search selects by part of an id or of a tag's KEY=VALUE, in any case. A named record's id is OWNER:NAME.
	Search string
	// Where is a further condition, which no index helps with.
	Where func(*Entry) bool
	// OldestFirst reverses the order.
	OldestFirst bool
	// Cursor continues an earlier listing.
	Cursor string
	Limit  int
}

// ValidCursor reports whether the cursor is empty, or could have come from a listing.
func (f Filter) ValidCursor() bool {
	micros, id, _ := strings.Cut(f.Cursor, ".")
	_, err := strconv.ParseUint(micros, 16, 64)
	name := id[strings.LastIndex(id, ":")+1:]
	return f.Cursor == "" || err == nil && (schemas.ValidID(name) || schemas.ValidateSecretName(name) == nil)
}

// indexes names the indexes that hold all that the filter selects.
func (f Filter) indexes() []string {
	prefix := "rekindle:index:" + kindNames[f.Kind]
	keys := []string{prefix}
	if f.State != "" {
		keys = append(keys, prefix+":state:"+string(f.State))
	}
	if f.Owner != "" {
		keys = append(keys, prefix+":owner:"+f.Owner)
	}
	if f.Parent != "" {
		keys = append(keys, prefix+":parent:"+f.Parent)
	}
	for key, value := range f.Tags {
		keys = append(keys, fmt.Sprintf("%s:tag:%q=%q", prefix, key, value))
	}
	return keys
}

func (f Filter) matches(r *Entry) bool {
	for key, want := range f.Tags {
		if value, ok := r.Tags[key]; !ok || value != want {
			return false
		}
	}
	return (f.State == "" || f.State == r.State) && (f.Owner == "" || f.Owner == r.Owner) &&
		(f.Parent == "" || f.Parent == r.Lineage.Parent) && (f.Where == nil || f.Where(r))
}

// mentions reports whether the record's id or one of its tags contains a text, which is in lower case.
func (r *Record) mentions(text string) bool {
	for key, value := range r.Tags {
		if strings.Contains(strings.ToLower(key+"="+value), text) {
			return true
		}
	}
	id := r.ID
	if _, ownerAndName, named := strings.Cut(id, ":"); named {
		id = ownerAndName
	}
	return strings.Contains(strings.ToLower(id), text)
}

// No index helps a search, so it reads records without their large parts, searchStep at a time.
// A page ends after maxSearched of them, whatever it has found, so that no call takes long.
const (
	searchStep  = 200
	maxSearched = 10 * searchStep
)

// maxPageBytes bounds the records of one page, and those that are read at once for it.
const maxPageBytes = 16 << 20

// List returns up to f.Limit entries, newest first, and the cursor of the next page. A page of large entries has fewer,
// and that of a search may have none.
func (l *Ledger) List(ctx context.Context, f Filter) (entries []*Entry, next string, err error) {
	index, err := l.smallest(ctx, f.indexes())
	if err != nil {
		return nil, "", err
	}
	var held int64
	for cursor, searched := f.Cursor, 0; ; {
		var ids []string
		if f.Search == "" {
			ids, cursor, err = l.pageInOrder(ctx, index, cursor, f.Limit+1, f.OldestFirst)
		} else {
			ids, cursor, err = l.search(ctx, index, cursor, f)
			searched += searchStep
		}
		if err != nil {
			return nil, "", err
		}
		sizes, err := l.sizes(ctx, ids)
		if err != nil {
			return nil, "", fmt.Errorf("list tasks: %w", err)
		}
		for batch := range bySize(ids, sizes) {
			page, err := l.loadAll(ctx, batch, largeFields...)
			if err != nil {
				return nil, "", err
			}
			for _, e := range page {
				if !e.exists() || !f.matches(e.Entry) {
					continue
				}
				if len(entries) == f.Limit || held >= maxPageBytes {
					return entries, entries[len(entries)-1].position(), nil
				}
				entries, held = append(entries, e.Entry), held+sizes[e.ID]
			}
		}
		if cursor == "" || searched >= maxSearched {
			return entries, cursor, nil
		}
	}
}

// search returns those of the next searchStep ids whose records mention f.Search.
func (l *Ledger) search(ctx context.Context, index, cursor string, f Filter) (ids []string, next string, err error) {
	if ids, next, err = l.pageInOrder(ctx, index, cursor, searchStep, f.OldestFirst); err != nil {
		return nil, "", err
	}
	records, err := l.Records(ctx, ids...)
	text := strings.ToLower(f.Search)
	return slices.DeleteFunc(ids, func(id string) bool { return records[id] == nil || !records[id].mentions(text) }), next, err
}

// bySize cuts ids into batches of about maxPageBytes.
func bySize(ids []string, sizes map[string]int64) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		start, bytes := 0, int64(0)
		for i, id := range ids {
			if bytes += sizes[id]; bytes < maxPageBytes && i+1 < len(ids) {
				continue
			}
			if !yield(ids[start : i+1]) {
				return
			}
			start, bytes = i+1, 0
		}
	}
}

// InState returns the ids of up to n tasks in a state, and the cursor of the next page.
func (l *Ledger) InState(ctx context.Context, state schemas.State, cursor string, n int) (ids []string, next string, err error) {
	return l.page(ctx, Filter{State: state}.indexes()[1], cursor, n)
}

func (l *Ledger) smallest(ctx context.Context, indexes []string) (string, error) {
	sizes := make([]*redis.IntCmd, len(indexes))
	err := l.exec(ctx, func(p pipeline) {
		for i, key := range indexes {
			sizes[i] = p.ZCard(ctx, key)
		}
	})
	best := 0
	for i, size := range sizes {
		if size.Val() < sizes[best].Val() {
			best = i
		}
	}
	return indexes[best], err
}

func (l *Ledger) page(ctx context.Context, index, cursor string, n int) (ids []string, next string, err error) {
	return l.pageInOrder(ctx, index, cursor, n, false)
}

func (l *Ledger) pageInOrder(ctx context.Context, index, cursor string, n int, oldestFirst bool) (ids []string, next string, err error) {
	positions, next, err := l.members(ctx, index, cursor, n, oldestFirst)
	return idsAt(positions), next, err
}

func (l *Ledger) members(ctx context.Context, index, cursor string, n int, oldestFirst bool) (_ []string, next string, err error) {
	args := redis.ZRangeArgs{Key: index, ByLex: true, Rev: true, Start: "+", Stop: "-", Count: int64(n)}
	if oldestFirst {
		args.Rev, args.Start, args.Stop = false, "-", "+"
	}
	if cursor != "" {
		args.Start = "(" + cursor
	}
	positions, err := l.redis.ZRangeArgs(ctx, args).Result()
	if err != nil {
		return nil, "", fmt.Errorf("list tasks: %w", err)
	}
	if len(positions) == n {
		next = positions[n-1]
	}
	return positions, next, nil
}

// LeasesEnded returns up to n tasks whose leases ran out before a time.
func (l *Ledger) LeasesEnded(ctx context.Context, before time.Time, n int) ([]string, error) {
	return l.due(ctx, leasesKey, before, n)
}

// Unpublished returns up to n tasks whose events have waited since before a time.
func (l *Ledger) Unpublished(ctx context.Context, before time.Time, n int) ([]string, error) {
	return l.due(ctx, unpublishedKey, before, n)
}

// Ended returns up to n records that became inactive before a time.
func (l *Ledger) Ended(ctx context.Context, before time.Time, n int) ([]string, error) {
	return l.due(ctx, finishedKey, before, n)
}

func (l *Ledger) due(ctx context.Context, key string, before time.Time, n int) ([]string, error) {
	ids, err := l.redis.ZRangeArgs(ctx, redis.ZRangeArgs{
		Key: key, ByScore: true, Start: "-inf", Stop: strconv.FormatInt(before.UnixMilli(), 10), Count: int64(n),
	}).Result()
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", key, err)
	}
	return ids, nil
}

// UsesBlob reports whether any task of an owner needs a blob. A backup under way needs them all.
func (l *Ledger) UsesBlob(ctx context.Context, owner, digest string) (bool, error) {
	var exists *redis.IntCmd
	err := l.exec(ctx, func(p pipeline) { exists = p.Exists(ctx, blobIndex(owner, digest), backupKey) })
	return exists.Val() > 0, err
}
