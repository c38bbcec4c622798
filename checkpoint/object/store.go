// Package object is the lowest layer of storage: immutable, compressed objects
// in a [Store], and their concurrent transfer. It does not know what they hold.
//
// All data enters a store through [Write] and leaves it through [Read], so those
// two alone decide how it is encoded, unless the store is [Sealed]. [Upload] and [Download] keep several such
// calls in flight, and a [PageWriter] spreads a long list over many objects.
package object

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"regexp"

	"golang.org/x/sync/errgroup"
)

var (
	// ErrNotFound means that an object is not in the store.
	ErrNotFound = errors.New("not in the store")
	// ErrFull means that the store has no room.
	ErrFull = errors.New("the store is full")
)

// MaxSize is the size of the largest object. It leaves room for headers in a
// NATS message of 1 MiB.
const MaxSize = 1<<20 - 16<<10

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

// CheckTokens returns an error unless each token may stand between the dots of a name.
func CheckTokens(tokens ...string) error {
	for _, token := range tokens {
		if len(token) > 64 || !tokenPattern.MatchString(token) {
			return fmt.Errorf("invalid name %.80q: use 1 to 64 letters, digits, - and _", token)
		}
	}
	return nil
}

// NonceSyntax is a regular expression that matches what Nonce returns.
const NonceSyntax = `[A-Z2-7]{12}`

// Nonce returns a random token, which makes a name unique.
func Nonce() string { return rand.Text()[:12] }

// List returns the names that start with prefix.
func List(ctx context.Context, store Store, prefix string) ([]string, error) {
	var names []string
	for name, err := range store.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	return names, nil
}

// Delete deletes the named objects, and stops at the first failure.
func Delete(ctx context.Context, store Store, names []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(Concurrency)
	for _, name := range names {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return store.Delete(ctx, name)
		})
	}
	return group.Wait()
}
