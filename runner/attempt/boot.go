package attempt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/telemetry"
	"github.com/rekindle-vm/rekindle/runner/image"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/runner/network/web"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// boot gets the image, and starts the VM from the last snapshot or with the last checkpoint's files.
func (a *Attempt) boot(ctx context.Context, secrets map[string]string) (destroy func(), _ error) {
	life := ctx
	ctx, stop := a.UntilStopped(ctx)
	defer stop()
	img, err := a.pull(ctx)
	if err != nil {
		return nil, CauseOr(ctx, fieldError{"image", err})
	}
	if err = a.AwaitRoom(ctx); err == nil {
		err = a.start(ctx, img, secrets)
	}
	if err != nil {
		img.Release()
		return nil, CauseOr(ctx, err)
	}
	a.Lease.OnLapse(a.followLease)
	// Only the VM's end interrupts a capture, which may be waiting for a paused monitor.
	unwatch := context.AfterFunc(life, func() { _ = a.VM.Close() }) // it is closed again below
	return func() {
		unwatch()
		a.Lease.OnLapse(nil)
		if err := a.VM.Close(); err != nil {
			a.Log.Error("cannot clean up after the VM", "error", err)
		}
		img.Release()
	}, nil
}

func (a *Attempt) pull(ctx context.Context) (_ *image.Image, err error) {
	defer a.Steps.Step(ctx, telemetry.Image)(&err)
	limiter, messageSet := rate.Sometimes{Interval: time.Second}, false
	req := image.Request{
		Owner: a.Spec.Owner, Ref: a.Spec.Image, Digest: a.Claim.Entry.ImageDigest, OpenBlob: a.openBlob, PublicOnly: a.Claim.Entry.Lineage.GuestsImage,
		Progress: func(done, total int64) {
			messageSet = true
			limiter.Do(func() { a.Reports.SetMessage(fmt.Sprintf("pulling %s: %d%%", a.Spec.Image, 100*done/max(total, 1))) })
		},
	}
	if err := a.resolveName(ctx, &req); err != nil {
		return nil, err
	}
	img, err := a.getImage(ctx, req, a.policy.RateLimitWait, func(limit error) {
		messageSet = true
		a.Reports.SetMessage(limit.Error())
	})
	if err != nil {
		return nil, err
	}
	if messageSet {
		a.Reports.SetMessage("")
	}
	if a.Claim.Entry.ImageDigest != "" {
		return img, nil
	}
	if err := Retry(ctx, func() error { return a.Claim.PinImage(ctx, img.Digest) }); err != nil {
		img.Release()
		return nil, err
	}
	return img, nil
}

// resolveName puts what a named image stands for in its place.
func (a *Attempt) resolveName(ctx context.Context, req *image.Request) error {
	name, named := schemas.ImageName(req.Ref)
	if !named {
		return nil
	}
	source, err := RetryValue(ctx, func() (ledger.ImageSource, error) { return a.Claim.PinSource(ctx, name) })
	if errors.Is(err, ledger.ErrNotFound) {
		return &vm.SetupError{Message: err.Error()}
	}
	req.Ref, req.Digest = source.Ref, cmp.Or(req.Digest, source.Digest)
	for _, layer := range source.Layers {
		req.Layers = append(req.Layers, image.Layer(layer))
	}
	return err
}

// getImage waits out a registry's rate limits, for up to maxWait in all. It calls onWait before each wait.
func (a *Attempt) getImage(ctx context.Context, req image.Request, maxWait time.Duration, onWait func(limit error)) (*image.Image, error) {
	for deadline := time.Now().Add(maxWait); ; {
		img, err := a.Host.Images.Get(ctx, req)
		wait := image.RetryAfter(err)
		if wait == 0 || wait > time.Until(deadline) {
			return img, err
		}
		onWait(err)
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(wait):
		}
	}
}

func (a *Attempt) start(ctx context.Context, img *image.Image, secrets map[string]string) (err error) {
	ctx, end := a.Steps.Enter(ctx, telemetry.Boot)
	defer end(&err)
	ctx, stop := a.Within(ctx, a.TransferTimeout(), "the VM did not become ready")
	defer stop()
	entry := a.Claim.Entry
	rules, err := a.Spec.Network.Rules()
	if err != nil {
		return err
	}
	writer, err := a.openCheckpoint(ctx)
	if err != nil {
		return CauseOr(ctx, err)
	}
	cfg := vm.Config{
		Hostname: hostname(a.Spec.ID), RootDisk: img.Disk, Image: img.Config,
		VCPUs: a.Spec.VCPUs, Memory: a.reservation.Ceiling(), Grant: entry.Memory, Disk: int64(a.Spec.Disk), Persist: a.Spec.Persist.Folders,
		Network: network.Config{Rules: rules, AllowNet: a.Host.AllowNet, OnRefusal: a.Reports.Warn, Proxy: a.Host.Proxy},
		User:    a.Spec.User, Workdir: a.Spec.Workdir, Env: a.env(secrets), Mask: a.Mask, ScratchDir: a.Host.ScratchDir,
		Input: a.Spec.Input, State: a.Claim.State, Files: a.files(), SkipPersisted: a.hasRunBefore(),
		ServesRequests: a.policy.ServesRequests, Taken: entry.Taken,
	}
	if entry.Lineage.PublicOnly {
		cfg.Network.AllowNet = nil
	}
	if a.bound != nil {
		cfg.Network.Secrets = a.bound.current
		if cfg.Network.Authority, err = web.NewAuthority(); err != nil {
			return err
		}
	}
	a.Checkpoints = a.newCheckpoints(writer)
	if a.Snapshots, err = a.newSnapshots(img, secrets); err != nil {
		return err
	}
	var why unusable
	if entry.Stored != nil {
		if scan, err := a.Snapshots.start(ctx, cfg); !errors.As(err, &why) {
			writer.Resume(scan)
			return CauseOr(ctx, err)
		}
	}
	if a.policy.Seed != nil || entry.Files != "" {
		cfg.Restore = writer.Restore
	}
	// Only a VM that does start shows that the fault was the snapshot's, and not this host's.
	if a.VM, err = vm.Start(ctx, a.Host.Driver, cfg); err == nil && why != "" {
		if err = a.Snapshots.fallBack(ctx, why); err != nil {
			err = errors.Join(err, a.VM.Close())
		}
	}
	return CauseOr(ctx, err)
}

// followLease pauses the VM when its lease lapses, and resumes it when that is renewed.
func (a *Attempt) followLease(lapsed bool) {
	message, change := "lease renewed; resuming the VM", a.VM.Resume
	if lapsed {
		message, change = "lease not renewed; pausing the VM", a.VM.Pause
	}
	a.Log.Warn(message)
	if err := change(); err != nil {
		// A VM that will not pause must not run on, and one that will not resume is useless.
		a.Log.Error("destroying the VM instead", "error", err)
		go func() { _ = a.VM.Close() }() // the attempt closes it again, and reports the error
	}
}

func (a *Attempt) env(secrets map[string]string) map[string]string {
	env := map[string]string{}
	if traceparent := a.Steps.Traceparent(); traceparent != "" {
		env["TRACEPARENT"] = traceparent
	}
	maps.Copy(env, a.Spec.Env)
	maps.Copy(env, secrets)
	maps.Copy(env, a.bound.placeholders())
	maps.Copy(env, a.policy.Env)
	return env
}

// files lists the spec's files, each folder before what is placed inside it.
func (a *Attempt) files() []vm.InitialFile {
	var files []vm.InitialFile
	for _, path := range slices.Sorted(maps.Keys(a.Spec.Files)) {
		file := a.Spec.Files[path]
		files = append(files, vm.InitialFile{Path: path, Blob: file.Blob != "" || file.Task != "", Open: func(ctx context.Context) (io.ReadCloser, error) {
			return a.openFile(ctx, file)
		}})
	}
	return files
}

func (a *Attempt) openFile(ctx context.Context, file schemas.File) (io.ReadCloser, error) {
	if file.Task != "" {
		return a.openSource(ctx, file)
	}
	if file.Blob == "" {
		return io.NopCloser(strings.NewReader(file.Text)), nil
	}
	return a.openBlob(ctx, file.Blob)
}

func (a *Attempt) openBlob(ctx context.Context, digest string) (io.ReadCloser, error) {
	blob, err := checkpoint.OpenBlob(ctx, retryingStore{Store: a.Host.Backend.Chunks}, a.Spec.Owner, digest)
	if errors.Is(err, checkpoint.ErrNotFound) {
		return nil, &vm.SetupError{Message: fmt.Sprintf("blob %s has expired: upload it again", digest)}
	}
	return blob, err
}

// hasRunBefore reports whether the last checkpoint came from a VM, which was given the spec's
// files. A seed is copied as checkpoint 1, and lacks them.
func (a *Attempt) hasRunBefore() bool {
	if a.policy.Seed != nil {
		return a.Claim.Entry.CheckpointSeq() > 1
	}
	return a.Claim.Entry.CheckpointSeq() > 0
}

// openCheckpoint returns a writer that can restore the last checkpoint's files, and builds the next on them.
func (a *Attempt) openCheckpoint(ctx context.Context) (*checkpoint.Writer, error) {
	entry := a.Claim.Entry
	writer, err := checkpoint.NewWriter(ctx, a.store(), entry.Scope(), entry.Token, entry.Files, int64(a.Spec.Disk))
	if err != nil {
		return nil, fmt.Errorf("open checkpoint %d: %w", entry.CheckpointSeq(), err)
	}
	if a.policy.Seed != nil && entry.Checkpoint == nil {
		return writer, a.copySeed(ctx, writer)
	}
	return writer, nil
}

// copySeed makes the seed the first checkpoint.
func (a *Attempt) copySeed(ctx context.Context, writer *checkpoint.Writer) error {
	seed := a.policy.Seed
	source, err := checkpoint.NewWriter(ctx, a.store(), seed.Scope, a.Claim.Entry.Token, seed.Files, 0)
	var draft *checkpoint.Draft
	if err == nil {
		r, w := io.Pipe()
		go func() { w.CloseWithError(source.Restore(ctx, w)) }()
		draft, err = writer.Save(ctx, r)
		r.CloseWithError(err)
	}
	if errors.Is(err, checkpoint.ErrNotFound) || errors.Is(err, checkpoint.ErrTooLarge) {
		return &vm.SetupError{Message: fmt.Sprintf("the files of task %s have changed meanwhile, or do not fit the disk: %v", seed.Scope.ID, err)}
	} else if err != nil {
		return fmt.Errorf("copy the files of task %s: %w", seed.Scope.ID, err)
	}
	if err := Retry(ctx, func() error { return a.Claim.Checkpoint(ctx, nil, draft.Ref) }); err != nil {
		return err
	}
	return draft.Committed(ctx)
}
