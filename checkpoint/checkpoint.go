package checkpoint

import (
	"errors"
	"regexp"
	"strings"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
)

// Store holds the objects of checkpoints and blobs.
type Store = object.Store

var (
	// ErrNotFound means that an object or a blob is not in the store.
	ErrNotFound = object.ErrNotFound
	// ErrFull means that the store has no room.
	ErrFull = object.ErrFull
	// ErrTooLarge means that a checkpoint or a blob is over its limit.
	ErrTooLarge = errors.New("too large")
)

// Scope is one task, or one sandbox with its forks. Incarnation tells it from an earlier one
// with the same ID. Its checkpoints share objects with each other, and with those that borrow from it.
type Scope struct {
	ID          string `json:"id"`
	Incarnation string `json:"incarnation"`
}

// taskPrefix starts the name of a checkpoint's object: t.ID.INCARNATION.TOKEN.SERIAL.
const taskPrefix = "t."

// SnapshotMark starts the SERIAL of a snapshot's object. A release of format 1 sweeps no such name.
const SnapshotMark = "s"

// Prefix starts the names of the scope's objects.
func (s Scope) Prefix() string { return taskPrefix + s.ID + "." + s.Incarnation + "." }

// objectPattern matches the names of checkpoints' and snapshots' objects. Like every pattern that
// a sweep uses it requires a nonce, so another program's keys are safe in the same bucket.
var objectPattern = regexp.MustCompile(`^t\.([^.]+)\.([^.]+)\.([^.]+)\.` + SnapshotMark + `?` + object.NonceSyntax + `-\d+$`)

// parseName returns the scope of a checkpoint's object, and the token of the claim that wrote it.
func parseName(name string) (scope Scope, token string, ok bool) {
	parts := objectPattern.FindStringSubmatch(name)
	if parts == nil {
		return Scope{}, "", false
	}
	return Scope{ID: parts[1], Incarnation: parts[2]}, parts[3], true
}

// Origin says whose an object is, as far as its name tells: a checkpoint's has a
// scope, and a blob's an owner. For any other name, ok is false.
func Origin(name string) (scope Scope, owner string, ok bool) {
	if markerPattern.MatchString(name) || partPattern.MatchString(name) {
		return Scope{}, strings.Split(name, ".")[1], true
	}
	scope, _, ok = parseName(name)
	return scope, "", ok
}

// Ref names a checkpoint's files. The empty Ref has none.
type Ref string
