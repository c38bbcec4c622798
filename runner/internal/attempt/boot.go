package attempt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/telemetry"
	"github.com/rekindle-vm/rekindle/runner/image"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// sandboxPullWait is how long a sandbox, whose caller is waiting, sits out a
// registry's rate limit. A task waits in the queue instead, and holds no room.
const sandboxPullWait = 15 * time.Second

// machine is a booted sandbox, with what it holds on the host.
type machine struct {
	*vm.VM
	checkpoints *checkpoints
	close       func()
}

// boot gets the image and starts a sandbox that holds the task's files.
func (a *Attempt) boot(ctx context.Context, reports *reporter, secrets map[string]string) (*machine, error) {
	ctx, stop := a.untilStopped(ctx)
	defer stop()
	img, err := a.pull(ctx, reports)
	if err != nil {
		return nil, causeOr(ctx, err)
	}
	m, err := a.start(ctx, img, reports, secrets)
	if err != nil {
		img.Release()
		return nil, causeOr(ctx, err)
	}
	return m, nil
}

func (a *Attempt) pull(ctx context.Context, reports *reporter) (_ *image.Image, err error) {
	defer a.steps.Step(ctx, telemetry.Image)(&err)
	pace, explained := rate.Sometimes{Interval: time.Second}, false
	req := image.Request{
		Owner: a.spec.Owner, Ref: a.spec.Image, Digest: a.claim.Task.ImageDigest, OpenBlob: a.openBlob,
		Progress: func(done, total int64) {
			explained = true
			pace.Do(func() { reports.explain(fmt.Sprintf("pulling %s: %d%%", a.spec.Image, 100*done/max(total, 1))) })
		},
	}
	img, err := a.getImage(ctx, req, func(limit error) {
		explained = true
		reports.explain(limit.Error())
	})
	if err != nil {
		return nil, err
	}
	if explained {
		reports.explain("")
	}
	if a.claim.Task.ImageDigest != "" {
		return img, nil
	}
	if err := insist(ctx, func() error { return a.claim.PinImage(ctx, img.Digest) }); err != nil {
		img.Release()
		return nil, err
	}
	return img, nil
}

// getImage tells onWait of each rate limit that it sits out.
func (a *Attempt) getImage(ctx context.Context, req image.Request, onWait func(limit error)) (*image.Image, error) {
	for deadline := time.Now().Add(sandboxPullWait); ; {
		img, err := a.host.Images.Get(ctx, req)
		wait := image.RetryAfter(err)
		if wait == 0 || a.claim.Task.Sandbox == nil || wait > time.Until(deadline) {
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

func (a *Attempt) start(ctx context.Context, img *image.Image, reports *reporter, secrets map[string]string) (_ *machine, err error) {
	defer a.steps.Step(ctx, telemetry.Boot)(&err)
	ctx, stop := a.within(ctx, a.transferLimit(), "the VM did not become ready")
	defer stop()
	task := a.claim.Task
	rules, err := a.spec.Network.Rules()
	if err != nil {
		return nil, err
	}
	cfg := vm.Config{
		Hostname: a.spec.ID, RootDisk: img.Disk, Image: img.Config,
		VCPUs: a.spec.VCPUs, Memory: task.Memory, Disk: int64(a.spec.Disk), Persist: a.spec.Persist.Folders,
		Network: network.Config{Rules: rules, Grants: a.host.Grants, OnRefusal: reports.warn},
		User:    a.spec.User, Workdir: a.spec.Workdir, Env: a.env(secrets),
		Input: a.spec.Input, State: a.claim.State,
	}
	writer, err := a.openFiles(ctx, &cfg)
	if err != nil {
		return nil, causeOr(ctx, err)
	}
	box, err := vm.Start(ctx, a.host.Driver, cfg)
	if err != nil {
		return nil, causeOr(ctx, err)
	}
	a.lease.OnLapse(func(lapsed bool) { a.pause(box, lapsed) })
	return &machine{VM: box, checkpoints: a.newCheckpoints(box, writer, reports), close: func() {
		a.lease.OnLapse(nil)
		if err := box.Close(); err != nil {
			a.log.Error("cannot clean up after the VM", "error", err)
		}
		img.Release()
	}}, nil
}

func (a *Attempt) pause(box *vm.VM, lapsed bool) {
	message, change := "lease renewed; resuming the VM", box.Resume
	if lapsed {
		message, change = "lease not renewed; pausing the VM", box.Pause
	}
	a.log.Warn(message)
	if err := change(); err != nil {
		// A VM that will not pause must not run on, and one that will not resume is no use.
		a.log.Error("destroying the VM instead", "error", err)
		go func() { _ = box.Close() }() // its owner closes it again, and reports the error
	}
}

func (a *Attempt) env(secrets map[string]string) map[string]string {
	env := map[string]string{}
	if traceparent := a.steps.Traceparent(); traceparent != "" {
		env["TRACEPARENT"] = traceparent
	}
	maps.Copy(env, a.spec.Env)
	maps.Copy(env, secrets)
	if a.claim.Task.Sandbox != nil {
		env["REKINDLE_SANDBOX_ID"] = a.spec.ID
	} else {
		env["REKINDLE_TASK_ID"], env["REKINDLE_ATTEMPT"] = a.spec.ID, strconv.Itoa(a.claim.Attempt())
	}
	return env
}

// files lists the task's files, each folder before what is placed inside it.
func (a *Attempt) files(ctx context.Context) []vm.File {
	var files []vm.File
	for _, path := range slices.Sorted(maps.Keys(a.spec.Files)) {
		file := a.spec.Files[path]
		files = append(files, vm.File{Path: path, Blob: file.Blob != "", Open: func() (io.ReadCloser, error) {
			return a.openFile(ctx, file)
		}})
	}
	return files
}

func (a *Attempt) openFile(ctx context.Context, file schemas.File) (io.ReadCloser, error) {
	if file.Blob == "" {
		return io.NopCloser(strings.NewReader(file.Text)), nil
	}
	return a.openBlob(ctx, file.Blob)
}

func (a *Attempt) openBlob(ctx context.Context, digest string) (io.ReadCloser, error) {
	blob, err := checkpoint.OpenBlob(ctx, patientStore{Store: a.host.Backend.Chunks}, a.spec.Owner, digest)
	if errors.Is(err, checkpoint.ErrNotFound) {
		return nil, &vm.SetupError{Message: fmt.Sprintf("blob %s has expired: upload it again", digest)}
	}
	return blob, err
}
