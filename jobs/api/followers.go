package api

import (
	"context"
	"net/http"
	"sync"
	"syscall"

	"github.com/rekindle-vm/rekindle/jobs/share"
)

// mostFollowers bounds a server's memory: a follower holds about 100 KiB.
const mostFollowers = 30_000

// followerLimit leaves a quarter of the process's files for other calls, which could not be told of a refusal.
func followerLimit() int {
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return mostFollowers
	}
	return int(min(files.Cur/4*3, mostFollowers))
}

// followers counts the streams of events and output that are open.
type followers struct {
	mu      sync.Mutex
	total   int64
	byOwner map[string]int64
}

// admitFollower takes a place for a stream until the request ends. All that can refuse
// a follower is checked here, since no error can be sent once the answer has begun.
func (s *server) admitFollower(ctx context.Context, c caller, live bool) error {
	if live {
		if err := c.service.Listen(ctx); err != nil {
			return err
		}
	}
	f := &s.followers
	f.mu.Lock()
	defer f.mu.Unlock()
	held := f.byOwner[c.owner]
	if limit := share.Of(held, int64(s.MaxFollowers)-f.total); held >= limit {
		return Problemf(http.StatusTooManyRequests,
			"too many followers: this owner has %d on this server, whose limit of %d leaves it a share of %d; close some, or use another server",
			held, s.MaxFollowers, limit)
	}
	f.add(c.owner, 1)
	context.AfterFunc(ctx, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.add(c.owner, -1)
	})
	return nil
}

func (f *followers) add(owner string, n int64) {
	f.total += n
	f.byOwner[owner] += n
}
