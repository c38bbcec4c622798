// Package fault tells permanent failures from those that are worth a retry.
package fault

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
)

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// Permanentf is fmt.Errorf for a failure that would happen again.
func Permanentf(format string, args ...any) error {
	return permanent{fmt.Errorf(format, args...)}
}

// IsPermanent reports whether err is, or wraps, a permanent failure.
func IsPermanent(err error) bool {
	return errors.As(err, new(permanent))
}

// Decoding classifies an error from decoding bytes that are already on this
// host. It is permanent, unless the work was cancelled or the
// host's own disk failed.
func Decoding(err error) error {
	switch {
	case err == nil, errors.Is(err, context.Canceled), errors.As(err, new(*fs.PathError)):
		return err
	default:
		return permanent{err}
	}
}
