package proto

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// channelWindow is how many unacknowledged bytes make a sender wait.
	channelWindow = 256 << 10
	// ackEvery is how many bytes a receiver takes before it acknowledges them.
	ackEvery = channelWindow / 4
	// maxResent is the most that a sender can hold: a window, and the frame that overran it.
	maxResent = channelWindow + headerSize + MaxDocument
	// repeatRate is how many frames a second a receiver drops as repeats, which no other limit sees.
	repeatRate = 20_000
)

// ErrClosed is the error of sending on a channel that has been closed.
var ErrClosed = errors.New("the command has ended")

// Channel is one end of the traffic between a process and its runner. It outlives control
// connections, and delivers each frame once and in order.
//
// The frames in each direction form one sequence of bytes, in which each has an offset.
// A sender keeps them until the receiver acknowledges them. On each new stream it says at
// which offset it goes on, and sends again all that it has kept. The receiver drops the
// frames that it already has.
type Channel struct {
	// Sender queues frames, even while there is no stream, and waits while the window is full.
	Sender

	mu      sync.Mutex
	changed sync.Cond
	// kept holds the frames from offset acked on. Its bytes are never overwritten.
	kept   []byte
	acked  int64
	closed bool

	// carrying is held by Carry, so that all that an old stream holds is read before a new one begins.
	carrying sync.Mutex
	// delivering has a value while a frame is counted as received and delivered, and during a Hold.
	delivering chan struct{}
	received   int64
	repeats    *rate.Limiter
}

// NewChannel returns a channel that has no stream yet.
func NewChannel() *Channel { return RestoreChannel(ChannelState{}) }

// ChannelState is one end of a channel, as a snapshot keeps it.
type ChannelState struct {
	Received int64  `json:"received"`
	Acked    int64  `json:"acked"`
	Kept     []byte `json:"kept,omitempty"`
}

// RestoreChannel returns a channel that goes on from a state.
func RestoreChannel(s ChannelState) *Channel {
	c := &Channel{
		kept: slices.Clip(s.Kept), acked: s.Acked, received: s.Received,
		delivering: make(chan struct{}, 1), repeats: rate.NewLimiter(repeatRate, repeatRate),
	}
	c.changed.L, c.send = &c.mu, c.queue
	return c
}

// Hold returns once no frame is being delivered, and lets none be until release.
func (c *Channel) Hold(ctx context.Context) (release func(), _ error) {
	select {
	case c.delivering <- struct{}{}:
		return func() { <-c.delivering }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// State must be called during a Hold. It goes with the other end's state from any moment
// since the Hold began, provided that that end has stood still from then on.
func (c *Channel) State() ChannelState {
	c.mu.Lock()
	defer c.mu.Unlock()
	return ChannelState{Received: c.received, Acked: c.acked, Kept: c.kept}
}

func (c *Channel) queue(frame Frame) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.kept) >= channelWindow && !c.closed {
		c.changed.Wait()
	}
	if c.closed {
		return ErrClosed
	}
	c.kept, c.closed = frame.appendTo(c.kept), frame.Kind == KindExit
	c.changed.Broadcast()
	return nil
}

// Close fails every Send from now on, as sending an Exit does. What is queued still goes out.
func (c *Channel) Close() { c.update(func() { c.closed = true }) }

func (c *Channel) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.changed.Broadcast()
}

// end is the offset of the next frame to be queued.
func (c *Channel) end() int64 { return c.acked + int64(len(c.kept)) }

// finished reports whether the other end has all that it will ever get.
func (c *Channel) finished() bool { return c.closed && len(c.kept) == 0 }

// carrier is a channel's use of one stream. The channel's lock guards its fields.
type carrier struct {
	*Channel
	stream *Stream
	// ackDue is the offset to acknowledge next, or zero.
	ackDue  int64
	stopped bool
}

// Carry sends the channel's frames on a stream, and passes each new frame from the other
// end to deliver. It returns nil once the channel is closed and all that it sent is
// acknowledged. Otherwise it returns the error of the stream or of deliver, and can be
// called again with another stream. A call waits for the one before it to return.
//
// Acknowledgements wait while deliver does, so deliver must not send on the channel.
func (c *Channel) Carry(stream *Stream, deliver func(Frame) error) error {
	c.carrying.Lock()
	defer c.carrying.Unlock()
	c.mu.Lock()
	from, finished := c.acked, c.finished()
	c.mu.Unlock()
	if finished {
		return nil
	}
	carrier := &carrier{Channel: c, stream: stream}
	go carrier.transmit(from)
	defer c.update(func() { carrier.stopped = true })
	return carrier.receive(from, deliver)
}

// transmit leaves it to receive to notice that the stream has failed.
func (c *carrier) transmit(offset int64) {
	if offset > 0 && c.stream.send(offsetFrame(KindOffset, offset)) != nil {
		return
	}
	for {
		frames, ack, ok := c.awaitWork(offset)
		if !ok || ack > 0 && c.stream.send(offsetFrame(KindAck, ack)) != nil || c.stream.writeFrames(frames) != nil {
			return
		}
		offset += int64(len(frames))
	}
}

// awaitWork waits for frames from offset on, or for something to acknowledge.
func (c *carrier) awaitWork(offset int64) (frames []byte, ack int64, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.stopped && c.ackDue == 0 && offset == c.end() {
		c.changed.Wait()
	}
	if c.stopped || offset < c.acked { // or the other end has acknowledged what it was never sent
		return nil, 0, false
	}
	ack, c.ackDue = c.ackDue, 0
	return c.kept[offset-c.acked:], ack, true
}

// receive starts from the offset up to which the other end has acknowledged.
func (c *carrier) receive(theirAck int64, deliver func(Frame) error) error {
	var offset, ourAck int64
	for {
		frame, err := c.stream.Receive()
		switch {
		case err != nil:
			return err
		case frame.Kind == KindAck:
			if finished, err := c.trim(theirAck, offsetIn(frame)); finished || err != nil {
				return err
			}
			theirAck = offsetIn(frame)
			continue
		case frame.Kind == KindOffset && offset == 0 && offsetIn(frame) > 0:
			offset, ourAck = offsetIn(frame), offsetIn(frame)
			continue
		case frame.Kind == KindOffset:
			return frame.Unexpected()
		}
		if err := c.deliverOnce(offset, frame, deliver); err != nil {
			return err
		}
		if offset += frame.size(); offset-ourAck >= ackEvery || frame.Kind == KindExit {
			ourAck = offset
			c.update(func() { c.ackDue = ourAck })
		}
	}
}

// trim drops the frames that an acknowledgement covers, and reports whether they were the last.
func (c *Channel) trim(previous, ack int64) (finished bool, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ack <= previous || ack > c.end() {
		return false, Violationf("offset %d was acknowledged out of turn", ack)
	}
	if ack > c.acked {
		c.kept, c.acked = c.kept[ack-c.acked:], ack
		c.changed.Broadcast()
	}
	return c.finished(), nil
}

func (c *Channel) deliverOnce(offset int64, frame Frame, deliver func(Frame) error) error {
	switch {
	case offset > c.received || offset < c.received-maxResent:
		return Violationf("a frame at offset %d came when %d was due", offset, c.received)
	case offset < c.received:
		time.Sleep(c.repeats.Reserve().Delay())
		return nil
	}
	c.delivering <- struct{}{}
	defer func() { <-c.delivering }()
	c.received += frame.size()
	return deliver(frame)
}

func offsetFrame(kind Kind, offset int64) Frame {
	return Frame{kind, binary.BigEndian.AppendUint64(nil, uint64(offset))}
}

// offsetIn returns -1 for a frame that holds none.
func offsetIn(frame Frame) int64 {
	if len(frame.Payload) != 8 {
		return -1
	}
	return int64(binary.BigEndian.Uint64(frame.Payload))
}
