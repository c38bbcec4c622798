package attempt

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"

	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/jobs/retry"
	"github.com/rekindle-vm/rekindle/jobs/telemetry"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Restored is what an attempt that began with a snapshot takes over.
type Restored struct {
	// Processes are for [vm.VM.Adopt].
	Processes []vm.ProcessState
	// Policy is what was given to [Capture.Commit].
	Policy json.RawMessage
	// Rotated names the secrets that have changed since. The processes keep the old values.
	Rotated []string
}

// unusable says why no attempt could begin with a snapshot. It completes the sentence "snapshot N ...".
type unusable string

func (u unusable) Error() string { return string(u) }

var errCrashed = errors.New("the monitor crashed during the restore")

// start starts the VM from the snapshot, and returns the guest's scan. It may fail with an [unusable].
func (s *Snapshots) start(ctx context.Context, cfg vm.Config) (scan uint64, _ error) {
	h, err := s.restore(ctx, cfg, true)
	if errors.Is(err, errCrashed) { // someone may have killed the monitor, so once proves nothing
		h, err = s.restore(ctx, cfg, false)
	}
	if err != nil {
		return 0, err
	}

	rotated := s.rotated(h.Secrets)
	if s.retired = h.Retired; len(rotated) > 0 {
		s.retired = append(s.retired, h.Secrets)
	}
	s.Restored = &Restored{Processes: h.VM.Processes, Policy: h.Policy, Rotated: rotated}
	// A restart meets the same waits, so the idle connections that those break excuse only one failure.
	broke := len(h.VM.Network.Open) > 0 && (!h.Waiting || !s.wasExcused())
	s.Disturbed = h.Disturbed || broke || len(rotated) > 0
	return h.Scan, nil
}

// wasExcused reports whether a failure in this round has been put down to a restore.
func (a *Attempt) wasExcused() bool {
	entry := a.Claim.Entry
	return slices.ContainsFunc(entry.Attempts[entry.RoundStart:], func(past retry.Attempt) bool {
		return past.Disturbed && (past.Outcome == schemas.OutcomeExit || past.Outcome == schemas.OutcomeStalled)
	})
}

// fallBack gives up the snapshot, and says so in the ledger.
func (s *Snapshots) fallBack(ctx context.Context, why unusable) error {
	reason := s.Mask.String(why.Error())
	s.Log.Warn("cannot begin with the snapshot", "error", reason)
	if err := Retry(ctx, func() error { return s.Claim.FallBack(ctx, reason) }); err != nil {
		return err
	}
	s.forget(ctx)
	return nil
}

// rotated names the secrets whose values are no longer those that a guest was given.
func (s *Snapshots) rotated(given map[string][]byte) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(given)), func(name string) bool { return slices.Equal(given[name], s.secrets[name]) })
}

func (s *Snapshots) restore(ctx context.Context, cfg vm.Config, mayCrash bool) (_ head, err error) {
	ctx, end := s.Steps.Enter(ctx, telemetry.Restore)
	defer end(&err)
	stream := s.store.Head(ctx, s.stored)
	defer stream.Close() //nolint:errcheck // It never fails.
	stored := bufio.NewReader(stream)
	h, err := s.readHead(stored)
	if err != nil {
		return h, err
	}
	for _, values := range append(slices.Clip(h.Retired), h.Secrets) {
		cfg.Mask = cfg.Mask.With(asText(values))
	}
	s.Mask = cfg.Mask

	// The guest's own time to answer begins once all is read.
	answering, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	startClock := func() {
		silent, _ := s.Within(answering, s.TransferTimeout()/10, "the guest did not answer")
		context.AfterFunc(silent, func() { giveUp(context.Cause(silent)) })
	}
	base, over, readErr := s.useBase(ctx, cfg, h.VM)
	if err = readErr; err == nil {
		var pages snapshot.Pages
		if over.Layers == nil {
			startClock()
		} else {
			pages = func(yield func(snapshot.Page, error) bool) {
				for page, err := range s.Host.templates.pages(ctx, s.store, over) {
					if readErr = err; !yield(page, err) {
						return
					}
				}
				startClock()
			}
		}
		s.VM, err = vm.Restore(answering, s.Host.Driver, cfg, h.VM, base, pages)
	}
	if err == nil {
		if readErr = s.VM.RestoreOutput(h.VM, stored); readErr != nil {
			err, s.VM = errors.Join(readErr, s.VM.Close()), nil
		}
	}
	switch cause := endOf(err); {
	case err == nil, ctx.Err() != nil, errors.Is(err, syscall.ENOSPC), cause == driver.HostOOM:
		return h, err
	case cause == driver.Crashed && mayCrash:
		return h, errCrashed
	case readErr != nil:
		return h, blameStore(readErr)
	}
	return h, unusable("did not start: " + CauseOr(answering, err).Error())
}

// endOf says why a VM ended as it was starting, if that is what err is about.
func endOf(err error) driver.Cause {
	if lost, ok := errors.AsType[*vm.LostError](err); ok {
		return lost.Cause
	}
	if boot, ok := errors.AsType[*driver.BootError](err); ok {
		return boot.Exit.Cause
	}
	return ""
}

func (s *Snapshots) readHead(stored *bufio.Reader) (h head, _ error) {
	encoded, err := stored.ReadBytes('\n')
	if err != nil {
		return h, blameStore(err)
	}
	if err := json.Unmarshal(encoded, &h); err != nil || h.Version > headVersion {
		return h, unusable("was taken by a newer release")
	}
	sum, err := s.image.Sum()
	if err == nil && sum != h.RootDisk {
		err = unusable("was taken with a disk of its image that differs from this runner's")
	}
	return h, err
}

// blameStore keeps a snapshot through an outage of the store.
func blameStore(err error) error {
	if snapshot.IsDamaged(err) {
		return unusable("is damaged: " + err.Error())
	}
	return fmt.Errorf("read the snapshot: %w", err)
}

func asText(values map[string][]byte) map[string]string {
	text := make(map[string]string, len(values))
	for name, value := range values {
		text[name] = string(value)
	}
	return text
}
