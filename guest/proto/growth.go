package proto

import "sync"

// Grant says how much memory the commands may use for now, and asks the guest to answer once they need more.
// Past the grant they are made to wait. A grant below the last is ignored.
type Grant struct {
	Bytes int64
	// AnswerAt is how much of it must be unreclaimable before the guest answers. Zero says that
	// there will be no more: the guest answers at once, and kills for memory past the grant.
	AnswerAt int64
}

// Memory is what a guest's commands may use, and do use.
type Memory interface {
	// Limit sets the grant. Past a final one, commands are killed.
	Limit(grant int64, final bool) error
	// AwaitUse returns once that many bytes cannot be reclaimed, or the host has hung up.
	AwaitUse(bytes int64, hungUp <-chan struct{}) error
}

// HandleGrant returns the handler of Grant calls.
func HandleGrant(memory Memory) Handler {
	var mu sync.Mutex
	var highest int64
	limit := func(grant Grant) error {
		mu.Lock()
		defer mu.Unlock()
		if grant.Bytes < highest { // it comes late, from a connection that has ended
			return nil
		}
		highest = grant.Bytes
		return memory.Limit(grant.Bytes, grant.AnswerAt == 0)
	}
	return Decode(func(grant Grant, stream *Stream) error {
		if err := limit(grant); err != nil || grant.AnswerAt == 0 {
			return err
		}
		return memory.AwaitUse(grant.AnswerAt, stream.CloseOnHangUp())
	})
}
