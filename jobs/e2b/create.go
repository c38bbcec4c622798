package e2b

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// standardTemplates are those that the SDKs use by default, and that `make e2b-images` builds.
var standardTemplates = []string{"base", "code-interpreter-v1"}

type newSandbox struct {
	TemplateID         string
	Timeout            *timeout
	CPUCount, MemoryMB int32
	AutoPause          bool
	AutoPauseMemory    *bool
	AutoResume         struct{ Enabled bool }
	AllowInternet      *bool `json:"allow_internet_access"`
	Network            networkConfig
	Metadata, EnvVars  map[string]string

	PausedRetentionSeconds, IAM, VolumeMounts json.RawMessage
}

// timeout is in seconds.
type timeout uint32

const defaultTimeout = 5 * time.Minute

func (t *timeout) or(otherwise time.Duration) time.Duration {
	if t == nil {
		return otherwise
	}
	return time.Duration(*t) * time.Second
}

// translate leaves the id and the image out.
func (n newSandbox) translate() (schemas.SandboxSpec, ledger.Extras, error) {
	n.Network.AllowInternet = n.AllowInternet
	network, err := n.Network.rules()
	spec := schemas.SandboxSpec{
		Start: true, Env: n.EnvVars, Tags: n.Metadata, Network: network,
		VCPUs: int(n.CPUCount), Memory: schemas.Size(n.MemoryMB) * schemas.MiB,
		IdleTimeout: schemas.MaxIdleTimeout, // the timer ends its run, whether or not it is idle
	}
	extras := ledger.Extras{
		Template: n.TemplateID, HostHeader: n.Network.MaskRequestHost,
		AllPortsPublic: n.Network.AllowPublicTraffic == nil || *n.Network.AllowPublicTraffic,
		Timer:          ledger.Timer{Term: n.Timeout.or(defaultTimeout), Action: ledger.Delete, WakesOnVisit: n.AutoResume.Enabled},
	}
	if n.AutoPause {
		extras.Timer.Action = pauseAction(n.AutoPauseMemory)
	}
	if host := strings.ReplaceAll(extras.HostHeader, "${PORT}", "1"); len(host) > 255 || !httpguts.ValidHostHeader(host) {
		err = invalidf("maskRequestHost: %.100q is not a host name, with an optional :${PORT}", extras.HostHeader)
	}
	return spec, extras, cmp.Or(err, refuseIfSet(n.PausedRetentionSeconds, noRetention), refuseIfSet(n.VolumeMounts, noVolumes),
		refuseIfSet(n.IAM, "workload identity; pass credentials in envs"))
}

func pauseAction(keepMemory *bool) ledger.Action {
	if keepMemory != nil && !*keepMemory {
		return ledger.PauseFiles
	}
	return ledger.Pause
}

func (c call) create() error {
	in, err := read[newSandbox](c)
	in.TemplateID = cmp.Or(in.TemplateID, standardTemplates[0])
	spec, extras, invalid := in.translate()
	if err = cmp.Or(err, invalid); err != nil {
		return err
	}
	// An id is all that guards a public port, so this one cannot be worked out without the token.
	if key := c.r.Header.Get("Idempotency-Key"); key != "" {
		spec.ID = fmt.Sprintf("%.10x", sha256.Sum256([]byte(c.r.Header.Get("X-Api-Key")+" "+key)))
	}
	image, snapshot, err := c.findTemplate(in.TemplateID)
	var box *ledger.Entry
	switch {
	case err != nil:
	case snapshot != nil:
		box, err = c.createFromSnapshot(snapshot, spec, extras)
	default:
		spec.Image = image
		box, _, err = c.service.CreateSandboxWith(c.ctx, spec, extras)
	}
	if err != nil {
		return err
	}
	return c.answer(http.StatusCreated, c.describeWithTokens(box))
}

// findTemplate returns an image or a snapshot. A named image comes first, and a reference last.
func (c call) findTemplate(template string) (image string, snapshot *ledger.Entry, err error) {
	if _, err := c.service.Image(c.ctx, "", template); !errors.Is(err, jobs.ErrNotFound) {
		return schemas.NamedPrefix + template, nil, err
	}
	if snapshot, err = c.findSnapshot(template); !errors.Is(err, jobs.ErrNotFound) || strings.HasPrefix(template, snapshotPrefix) {
		return "", snapshot, err
	}
	if slices.Contains(standardTemplates, template) {
		return "", nil, api.Problemf(http.StatusNotFound,
			"there is no template %q yet: run `make e2b-images` in Rekindle's checkout, or name an image with `rekindle image set %s REF`", template, template)
	}
	return template, nil, nil
}

func (c call) createFromSnapshot(snapshot *ledger.Entry, spec schemas.SandboxSpec, extras ledger.Extras) (*ledger.Entry, error) {
	if resizes(snapshot, spec.VCPUs, spec.Memory) {
		return nil, unsupported(noResize)
	}
	fork := ledger.Fork{ID: spec.ID, Env: spec.Env, Tags: map[string]string{}, Network: &spec.Network, Extras: &extras}
	maps.Copy(fork.Tags, spec.Tags)
	copies, err := c.service.Fork(c.ctx, snapshot, fork)
	if err != nil {
		return nil, err
	}
	return c.service.Start(c.ctx, copies[0])
}

func resizes(box *ledger.Entry, vcpus int, memory schemas.Size) bool {
	return vcpus != 0 && vcpus != box.VM.VCPUs || memory != 0 && memory != box.VM.Memory
}
