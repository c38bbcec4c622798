package web

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"strings"
)

// The parts of a frame's first byte, and the limit of a control frame.
const (
	finalBit, reservedBits, opcodeBits, controlBit = 0x80, 0x70, 0x0f, 0x08
	maxControl                                     = 125
	// maxFragment is the size into which a larger frame is cut.
	maxFragment = 64 << 10
)

var errBadFrame = errors.New("the server sent a WebSocket frame that cannot be masked")

// webSocket masks what the server sends after it has switched protocols.
func (m mask) webSocket(resp *http.Response) error {
	conn, ok := resp.Body.(io.ReadWriteCloser)
	if !ok || !strings.EqualFold(resp.Header.Get("Upgrade"), "websocket") || resp.Header.Get("Sec-Websocket-Extensions") != "" {
		return refusal{errors.New("it switched to a protocol in which a secret could not be masked; only plain WebSockets are relayed")}
	}
	resp.Body = struct {
		io.Reader
		io.WriteCloser
	}{m.frames(conn), conn}
	return nil
}

// frameReader gives a server's messages with the same contents, masked, though not always in the same fragments.
type frameReader struct {
	source *bufio.Reader
	mask   mask
	out    bytes.Buffer

	// These are of the frame that is being read.
	left  uint64
	final bool
	// opcode is the message's until its first fragment has been passed on. held is what is undecided of it.
	opcode    byte
	inMessage bool
	held      []byte
}

func (m mask) frames(source io.Reader) io.Reader {
	return &frameReader{source: bufio.NewReader(source), mask: m}
}

func (r *frameReader) Read(p []byte) (int, error) {
	for r.out.Len() == 0 {
		if err := r.advance(); err != nil {
			return 0, err
		}
	}
	return r.out.Read(p)
}

func (r *frameReader) advance() error {
	if r.left > 0 {
		return r.passFragment()
	}
	first, size, err := r.readHeader()
	switch opcode := first & opcodeBits; {
	case err != nil:
		return err
	case opcode&controlBit != 0 && size <= maxControl:
		payload, err := r.readPayload(nil, size)
		if err == nil {
			r.write(first, payload)
		}
		return err
	case opcode&controlBit != 0, r.inMessage != (opcode == 0):
		return errBadFrame
	case opcode != 0:
		r.opcode, r.inMessage = opcode, true
	}
	r.left, r.final = size, first&finalBit != 0
	return r.passFragment()
}

func (r *frameReader) readHeader() (first byte, size uint64, _ error) {
	var header [2]byte
	if _, err := io.ReadFull(r.source, header[:]); err != nil {
		return 0, 0, err
	}
	var extended [8]byte
	switch size = uint64(header[1]); {
	case header[0]&reservedBits != 0 || size > 127: // it is compressed, or scrambled as only a client's may be
		return 0, 0, errBadFrame
	case size < 126:
		return header[0], size, nil
	}
	_, err := io.ReadFull(r.source, extended[6*(127-size):]) // of two bytes, or of eight
	return header[0], binary.BigEndian.Uint64(extended[:]), err
}

// readPayload appends so many bytes to what is held, and masks them together.
func (r *frameReader) readPayload(held []byte, size uint64) ([]byte, error) {
	data := append(held, make([]byte, size)...)
	_, err := io.ReadFull(r.source, data[len(held):])
	r.mask.apply(data)
	return data, err
}

func (r *frameReader) passFragment() error {
	size := min(r.left, maxFragment)
	data, err := r.readPayload(r.held, size)
	if err != nil {
		return err
	}
	first, end := r.opcode, len(data)
	if r.left -= size; r.left == 0 && r.final {
		first, r.inMessage = first|finalBit, false
	} else {
		end -= r.mask.undecided(data)
	}
	r.write(first, data[:end])
	r.opcode, r.held = 0, append(data[:0], data[end:]...)
	return nil
}

func (r *frameReader) write(first byte, payload []byte) {
	switch size := len(payload); {
	case size < 126:
		r.out.Write([]byte{first, byte(size)})
	case size < 1<<16:
		r.out.Write(binary.BigEndian.AppendUint16([]byte{first, 126}, uint16(size)))
	default:
		r.out.Write(binary.BigEndian.AppendUint64([]byte{first, 127}, uint64(size)))
	}
	r.out.Write(payload)
}
