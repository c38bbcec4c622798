package data

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestTenThousandFollowers(t *testing.T) {
	if !large {
		t.Skip("it takes a minute: run `make test-sizes`")
	}
	const followers, tasks = 10_000, 2_000
	dev, ctx := rig.QuickDev(t, t.TempDir(), "--log-level", "warn"), rig.Context(t)
	api, idle := dev.Client(t), memoryOf(t, dev, "VmRSS")
	for i := range tasks {
		_, err := api.Submit(ctx, schemas.Task{ID: fmt.Sprint("t", i), Image: "app", Queue: "unserved"})
		must(t, err)
	}
	var ended sync.WaitGroup
	var whole atomic.Int32
	for i := range followers {
		following := make(chan struct{})
		begun := sync.OnceFunc(func() { close(following) })
		ended.Go(func() {
			defer begun()
			var types []schemas.EventType
			for e, err := range api.Events(ctx, fmt.Sprint("t", i/2%tasks*(i%2))) { // half of them follow the same task
				if begun(); err != nil {
					t.Errorf("follower %d: %v", i, err)
				}
				types = append(types, e.Type)
			}
			if fmt.Sprint(types) == "[queued cancelled]" {
				whole.Add(1)
			}
		})
		<-following
	}
	t.Logf("%d followers hold %d MiB", followers, (memoryOf(t, dev, "VmRSS")-idle)/mib)
	for i := range tasks {
		_, err := api.Cancel(ctx, fmt.Sprint("t", i))
		must(t, err)
	}
	if ended.Wait(); whole.Load() != followers {
		t.Errorf("%d of %d followers got both events", whole.Load(), followers)
	}
}
