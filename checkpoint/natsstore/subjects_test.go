package natsstore_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/checkpoint/natsstore"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
)

func TestAListingOfSeveralPagesMissesNothing(t *testing.T) {
	if os.Getenv("REKINDLE_TEST_LARGE") == "" {
		t.Skip("it stores 130,000 objects: run `make test-sizes`")
	}
	const lasting, passing = 110_000, 20_000
	store := open(t, connect(t, start(t, &server.Options{})), natsstore.Config{})
	var filling errgroup.Group
	filling.SetLimit(64)
	for i := range lasting {
		filling.Go(func() error { return store.Put(t.Context(), fmt.Sprint("z.", i), nil) })
	}
	must(t, filling.Wait())

	for _, change := range []func(context.Context, string) error{
		func(ctx context.Context, name string) error { return store.Put(ctx, name, nil) }, store.Delete,
	} {
		var changing errgroup.Group
		changing.Go(func() (err error) {
			for i := 0; i < passing && err == nil; i++ {
				err = change(t.Context(), fmt.Sprint("a.", i))
			}
			return err
		})
		names, err := object.List(t.Context(), store, "")
		must(t, err)
		found := 0
		for _, name := range names {
			if name[0] == 'z' {
				found++
			}
		}
		if must(t, changing.Wait()); found != lasting {
			t.Errorf("listed %d of %d objects", found, lasting)
		}
	}
}
