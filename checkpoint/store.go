package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"strings"
)

var (
	// ErrNotFound means that an object or a blob is not in the store.
	ErrNotFound = errors.New("not in the store")
	// ErrFull means that the store has no room.
	ErrFull = errors.New("the store is full")
	// ErrTooLarge means that a checkpoint or a blob is over its limit.
	ErrTooLarge = errors.New("too large")
)

// MaxObject is the size of the largest object. It leaves room for headers in a
// NATS message of 1 MiB.
const MaxObject = 1<<20 - 16<<10

// Store holds immutable objects. A name is tokens of [A-Za-z0-9_-], joined by
// dots. Once a call has returned, every other call sees its effect.
type Store interface {
	// Put stores data durably, or fails, with ErrFull if there is no room.
	// It may be repeated with the same data.
	Put(ctx context.Context, name string, data []byte) error
	// Get returns the object, or ErrNotFound.
	Get(ctx context.Context, name string) ([]byte, error)
	// Delete removes the object if it exists. It works when the store is full.
	Delete(ctx context.Context, name string) error
	// List yields, in any order, the names that start with prefix, which is
	// empty or ends in a dot.
	List(ctx context.Context, prefix string) iter.Seq2[string, error]
}

const tokenSyntax = `[A-Za-z0-9_-]+`

var (
	tokenPattern  = regexp.MustCompile(`^` + tokenSyntax + `$`)
	prefixPattern = regexp.MustCompile(`^(` + tokenSyntax + `\.)*$`)
)

// CheckName returns an error unless name may name an object. It is for
// implementations of Store.
func CheckName(name string) error {
	if !prefixPattern.MatchString(name + ".") {
		return fmt.Errorf("invalid object name %q", name)
	}
	return nil
}

// CheckPrefix is CheckName for the argument of List.
func CheckPrefix(prefix string) error {
	if !prefixPattern.MatchString(prefix) {
		return fmt.Errorf("invalid object prefix %q", prefix)
	}
	return nil
}

func checkTokens(tokens ...string) error {
	for _, token := range tokens {
		if len(token) > 64 || !tokenPattern.MatchString(token) {
			return fmt.Errorf("invalid name %.80q: use 1 to 64 letters, digits, - and _", token)
		}
	}
	return nil
}

// Scope is one admission of a task. Its checkpoints share objects with each
// other and with nothing else.
type Scope struct{ ID, Incarnation string }

// taskPrefix starts the name of a checkpoint's object: t.ID.INCARNATION.TOKEN.SERIAL.
const taskPrefix = "t."

func (s Scope) prefix() string { return taskPrefix + s.ID + "." + s.Incarnation + "." }

// Every name that this package writes holds a nonce, and it deletes no name that
// lacks one. So another program's keys are safe in the same bucket.
const nonceSyntax = `[A-Z2-7]{12}`

var objectPattern = regexp.MustCompile(`^t\.([^.]+)\.([^.]+)\.([^.]+)\.` + nonceSyntax + `-\d+$`)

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
	if markPattern.MatchString(name) || partPattern.MatchString(name) {
		return Scope{}, strings.Split(name, ".")[1], true
	}
	scope, _, ok = parseName(name)
	return scope, "", ok
}

// Ref names a checkpoint's files. The empty Ref has none.
type Ref string
