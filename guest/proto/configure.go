package proto

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"syscall"
)

// Prepare makes a Prepare call, the only one on its connection, and closes that.
func Prepare(ctx context.Context, conn Conn, p Preparation) error {
	guest, err := NewClient(conn)
	if err != nil {
		return err
	}
	defer guest.Close() //nolint:errcheck // The call is over either way.
	call, err := guest.Open(ctx, KindPrepare)
	if err != nil {
		return err
	}
	if err := call.SendJSON(KindPrepare, p); err != nil {
		return err
	}
	return call.ReceiveDone()
}

// AfterConfigure returns the handlers of a whole guest: these, and one for the Configure
// call, which setUp carries out once. Its restore is nil if no checkpoint's files follow.
// WriteFiles waits for it, and the other calls, except Prepare, are refused until it has succeeded.
func (h Handlers) AfterConfigure(setUp func(config Config, restore io.Reader) error) Handlers {
	var begun, configured atomic.Bool
	over := make(chan struct{})
	all := Handlers{KindConfigure: Decode(func(config Config, stream *Stream) error {
		var restore io.Reader
		if config.Restore {
			restore = stream.Reader()
			defer Drain(restore)
		}
		if begun.Swap(true) {
			return errors.New("the guest is already configured")
		}
		defer close(over)
		err := setUp(config, restore)
		if errors.Is(err, syscall.ENOSPC) {
			return ErrNoRoom
		}
		configured.Store(err == nil)
		return err
	})}
	for kind, handle := range h {
		all[kind] = func(request Frame, stream *Stream) error {
			if kind == KindWriteFiles {
				select {
				case <-over:
				case <-stream.Connected.Done():
				}
			}
			if !configured.Load() && kind != KindPrepare {
				return errors.New("the guest is not configured")
			}
			return handle(request, stream)
		}
	}
	return all
}

// HandleWriteFiles serves that call. After a failure, it writes no more and drains the rest.
func HandleWriteFiles(persisted func(path string) bool, write func(File, io.Reader) error) Handler {
	return Decode(func(files []File, stream *Stream) (failure error) {
		lacking := false
		for _, file := range files {
			wanted := failure == nil && (!file.SkipPersisted || !persisted(file.Path))
			if file.Withheld {
				answer := KindEnd
				if wanted {
					answer, lacking = KindReady, true
				}
				if err := stream.Send(answer, nil); err != nil {
					return err
				}
				continue
			}
			content := stream.Reader()
			if wanted && !lacking {
				failure = write(file, content)
			}
			Drain(content)
		}
		return failure
	})
}
