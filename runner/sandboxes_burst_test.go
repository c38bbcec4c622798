package runner_test

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Runners fill faster than they report, and there are more than a placement asks blindly.
func TestABurstOfSandboxesFillsTheWholeFleet(t *testing.T) {
	const runners, callers = 10, 32
	each := 2
	if os.Getenv("REKINDLE_TEST_LARGE") != "" {
		each = 200
	}
	f := newSandboxFleet(t)
	for i := range runners { // unequal, so that all callers try them in the same order
		f.runner(runner.Config{MaxVMs: each, Memory: schemas.Size(20+i) * schemas.GiB, Lease: time.Minute})
	}
	jobstest.Eventually(t, "all have reported", func() bool { return len(must(f.Runners(f.ctx))) == runners })
	forEach := func(what string, do func(id string) error) {
		var group errgroup.Group
		group.SetLimit(callers)
		began := time.Now()
		for i := range runners * each {
			group.Go(func() error {
				for tries := 1; ; tries++ { // on a busy host, a runner may answer too late
					if err := do(fmt.Sprint("chat-", i)); !errors.Is(err, jobs.ErrUnavailable) || tries == 10 {
						return err
					}
				}
			})
		}
		if err := group.Wait(); err != nil {
			t.Fatalf("%s: %v", what, err)
		}
		t.Logf("%s, in each of %d: %s", what, runners*each, time.Since(began).Round(time.Millisecond))
	}

	forEach("create", func(id string) error {
		_, err := f.create(schemas.SandboxSpec{ID: id, Memory: 64 * schemas.MiB, Files: map[string]schemas.File{id: {Text: "x"}}})
		return err
	})
	if _, err := f.create(schemas.SandboxSpec{}); !errors.Is(err, jobs.ErrNoRoom) {
		t.Errorf("one more: %v", err)
	}
	forEach("exec", func(id string) error {
		files, err := f.exec(id, "ls")
		if err == nil && files != id {
			err = fmt.Errorf("%s has the files %q", id, files)
		}
		return err
	})
	forEach("remove", func(id string) error { return f.RemoveSandbox(f.ctx, id) })
}
