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
	// Pause is how long writes may be held back, to make the scan consistent. Zero is not at all.
	Pause time.Duration
}

// Scanned is how a live scan went.
type Scanned struct {
	// Consistent says that the files are all as they were at one moment.
	Consistent bool
	// Reading is the time spent on changed paths, and Walking that spent on the rest.
	Reading, Walking time.Duration
}

// ServeWatch serves a Watch call. The channel that changed gets is closed once
// the host has hung up, so changed may block until it has something to look at.
func ServeWatch(request Frame, stream *Stream, changed func(hungUp <-chan struct{}) (bool, error)) error {
	var watch Watch
	if err := request.Decode(&watch); err != nil {
		return err
	}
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
}

// ServeLiveScan has scan carry out a LiveScan call.
func ServeLiveScan(request Frame, stream *Stream, scan func(w io.Writer, pause time.Duration) (Scanned, error)) error {
	var live LiveScan
	if err := request.Decode(&live); err != nil {
		return err
	}
	stream.CloseOnHangUp()
	scanned, err := scan(stream.Writer(KindData), live.Pause)
	if err != nil {
		return err
	}
	return stream.SendJSON(KindScanned, scanned)
}
