package ledger

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/schemas"
)

// The keys. Scores and times are milliseconds on Redis's clock.
const (
	// metaKey is a hash: format, id, generation, chunks, barrier, "pulse" (the time of
	// the last heartbeat) and "resumed" (that of the first one after an outage). While the
	// format is older than this program's, it also has the fields of heartbeat.lua.
	metaKey = "rekindle:meta"
	// leasesKey scores each leased task by when its lease ends.
	leasesKey = "rekindle:leases"
	// unpublishedKey scores each task by when its outbox last became non-empty.
	unpublishedKey = "rekindle:unpublished"
	// finishedKey scores each final task, and each sandbox with no VM, by when it ended.
	finishedKey = "rekindle:finished"
	// waitingKey holds "QUEUE READY ID" for each task that waits, in the order of that text.
	waitingKey = "rekindle:waiting"
	// linesKey lists the queues that have a line, whose own keys are in line.lua.
	linesKey = "rekindle:lines"
	// pokedKey scores the records that another's change may concern, by the microsecond of the last such change.
	pokedKey = "rekindle:poked"
	// alarmsKey scores the records that wait for a time by that time.
	alarmsKey = "rekindle:alarms"
	// schedulesKey scores each schedule that is not paused by when it is to be fired.
	schedulesKey = "rekindle:schedules"
	// webhooksKey scores the owners that have deliveries pending. The keys below it are in deliveries.lua.
	webhooksKey = "rekindle:webhooks"
	// timersKey scores each sandbox whose timer runs by when that ends.
	timersKey = "rekindle:timers"
	// keysKey is a hash from each sandbox to its [Key], a space and its owner.
	keysKey = "rekindle:keys"
	// runnersKey is a hash from a runner's name to its last report.
	runnersKey = "rekindle:runners"
	// runnersAliveKey scores each runner by when its report goes stale.
	runnersAliveKey = "rekindle:runners:alive"
)

// The fields of a task's hash. Scripts never decode JSON, since Lua would round
// its numbers, so the record's token, lease and cancel flag are fields too.
const (
	revField         = "rev"
	recordField      = "record"
	specField        = "spec"      // a task's spec, or that of a sandbox's VM
	submittedField   = "submitted" // the first spec, once a retry has changed it
	stateField       = "state"
	resultField      = "result"
	trafficField     = "traffic"
	signalBytesField = "signal_bytes" // what the fields of signals.go and deliveries.go add up to
	tokenField       = "token"
	termField        = "term"
	cancelField      = "cancel"
)

func taskKey(id string) string { return "rekindle:task:" + id }

// outboxKey is a sorted set of unpublished events, scored by seq.
func outboxKey(id string) string { return "rekindle:outbox:" + id }

// readersKey is a hash from each reader of a task's output to "CURSOR EXPIRY".
func readersKey(id string) string { return "rekindle:readers:" + id }

// An index is a sorted set of positions, which order records by creation. Each kind of
// record has its own, as named by Filter.indexes, besides these.
func runningIndex(owner string) string  { return "rekindle:index:running:" + owner }
func snapshotIndex(owner string) string { return "rekindle:index:snapshot:" + owner }
func aliasIndex(alias string) string    { return "rekindle:index:alias:" + alias }

// familyIndex holds the forks that share a sandbox's scope, or the records that borrow from a task's.
func familyIndex(scope checkpoint.Scope) string {
	return "rekindle:index:family:" + scope.Incarnation
}
func neededIndex(id string) string { return "rekindle:index:needs:" + id }
func blobIndex(owner, digest string) string {
	return "rekindle:index:blob:" + owner + ":" + digest
}

// indexes lists the indexes that a record belongs in.
func (r *Record) indexes() []string {
	keys := Filter{Kind: r.kind(), State: r.State, Owner: r.Owner, Tags: r.Tags, Parent: r.Lineage.Parent}.indexes()
	keys = append(keys, r.gateIndexes()...)
	keys = append(keys, r.lineageIndexes()...)
	if r.ScheduledBy != "" && !r.State.Final() {
		keys = append(keys, unfinishedIndex(r.ScheduledBy))
	}
	if r.State == schemas.StateRunning && r.waitsForChildren() {
		keys = append(keys, holdingIndex(r.Queue))
	}
	if r.State == schemas.StateRunning {
		keys = append(keys, runningIndex(r.Owner))
	}
	if r.Sandbox != nil && r.Sandbox.Family != nil {
		keys = append(keys, familyIndex(r.Scope()))
	}
	for _, lender := range r.Lenders {
		keys = append(keys, familyIndex(lender))
	}
	if alias := aliasOf(r.SandboxID()); r.Sandbox != nil && alias != "" {
		keys = append(keys, aliasIndex(alias))
	}
	for _, digest := range slices.Concat(r.Blobs, r.Source.Blobs()) {
		keys = append(keys, blobIndex(r.Owner, digest))
	}
	if r.Stored != nil {
		keys = append(keys, snapshotIndex(r.Owner), snapshotIndex(Everyone))
		if r.Stored.Template != "" {
			keys = append(keys, blobIndex(r.Owner, r.Stored.Template))
		}
	}
	return keys
}

// position is a record's member in an index, and a listing's cursor.
func (r *Record) position() string { return positionOf(r.CreatedAt, r.ID) }

func positionOf(t time.Time, id string) string { return fmt.Sprintf("%014x.%s", t.UnixMicro(), id) }

func idAt(position string) string {
	_, id, _ := strings.Cut(position, ".")
	return id
}

func idsAt(positions []string) (ids []string) {
	for _, position := range positions {
		ids = append(ids, idAt(position))
	}
	return ids
}
