package proto

import (
	"io"
	"slices"
)

// Writer returns a writer that sends its bytes as frames of the given kind.
func (s Sender) Writer(kind Kind) io.Writer { return frameWriter{s, kind} }

type frameWriter struct {
	sender Sender
	kind   Kind
}

func (w frameWriter) Write(p []byte) (int, error) {
	written := 0
	for piece := range slices.Chunk(p, MaxData) {
		if err := w.sender.Send(w.kind, piece); err != nil {
			return written, err
		}
		written += len(piece)
	}
	return written, nil
}

// Reader returns a reader of the Data frames up to End, where alone it gives io.EOF.
func (s *Stream) Reader() io.Reader { return &dataReader{stream: s} }

type dataReader struct {
	stream *Stream
	rest   []byte
	err    error
}

func (r *dataReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		switch frame, err := r.stream.Receive(); {
		case err != nil:
			r.err = err
		case frame.Kind == KindData:
			r.rest = frame.Payload
		case frame.Kind == KindEnd:
			r.err = io.EOF
		default:
			r.err = frame.Unexpected()
		}
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// Drain reads the rest of an upload, since the host hears of a failure only
// once it has sent everything. If the stream is broken, nobody is left to tell.
func Drain(upload io.Reader) { _, _ = io.Copy(io.Discard, upload) }
