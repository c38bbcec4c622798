package proto

import (
	"io"
	"time"
)

// Watch asks the guest to answer once its files may have changed.
type Watch struct {
	// Every is how often it looks.
	Every time.Duration
}

// LiveScan asks for the changed files, without stopping the commands to read them.
type LiveScan struct {
	// MaxBlock is how long writes may be held back, to make the scan consistent. Zero is not at all.
	MaxBlock time.Duration
}

// Scanned is how a live scan went.
type Scanned struct {
	// Consistent says that the files are all as they were at one moment.
	Consistent bool
	// Reading is the time spent on changed paths, and Walking that spent on the rest.
	Reading, Walking time.Duration
}

// HandleWatch returns the handler of Watch calls. The channel that changed gets is closed
// once the host has hung up, so changed may block until it has something to look at.
func HandleWatch(changed func(hungUp <-chan struct{}) (bool, error)) Handler {
	return Decode(func(watch Watch, stream *Stream) error {
		for hungUp := stream.CloseOnHangUp(); ; {
			if yes, err := changed(hungUp); yes || err != nil {
				return err
			}
			select {
			case <-hungUp:
				return nil
			case <-time.After(watch.Every):
			}
		}
	})
}

// HandleScan returns the handler of Scan calls.
func HandleScan(scan func(w io.Writer) error) Handler {
	return func(_ Frame, stream *Stream) error {
		stream.CloseOnHangUp()
		return scan(stream.Writer(KindData))
	}
}

// HandleLiveScan returns the handler of LiveScan calls.
func HandleLiveScan(scan func(w io.Writer, maxBlock time.Duration) (Scanned, error)) Handler {
	return Decode(func(live LiveScan, stream *Stream) error {
		stream.CloseOnHangUp()
		scanned, err := scan(stream.Writer(KindData), live.MaxBlock)
		if err != nil {
			return err
		}
		return stream.SendJSON(KindScanned, scanned)
	})
}

// HandleAckScan returns the handler of AckScan calls.
func HandleAckScan(ack func()) Handler {
	return func(Frame, *Stream) error {
		ack()
		return nil
	}
}
