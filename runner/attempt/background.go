package attempt

import (
	"context"
	"sync"
)

// Background runs work in a goroutine. stop cancels its context and waits for it, and can be repeated.
func Background(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var working sync.WaitGroup
	working.Go(func() { work(ctx) })
	return func() {
		cancel()
		working.Wait()
	}
}
