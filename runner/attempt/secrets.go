package attempt

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/runner/internal/secrets"
	"github.com/rekindle-vm/rekindle/runner/network/web"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// LoadSecrets returns the values that a guest is given, and the secrets that are bound to hosts, by name.
// A stored secret comes before one in the runner's folder.
func (h *Host) LoadSecrets(ctx context.Context, owner string, names []string) (exposed map[string]string, bound map[string]schemas.SecretSpec, _ error) {
	bound, err := RetryValue(ctx, func() (map[string]schemas.SecretSpec, error) { return h.Backend.OpenSecrets(ctx, owner, names) })
	if err != nil {
		return nil, nil, err
	}
	exposed, err = h.Secrets.Load(owner, slices.DeleteFunc(slices.Clone(names), func(name string) bool { return bound[name].Value != "" }))
	if err != nil {
		return nil, nil, &vm.SetupError{Message: err.Error(), Field: "secrets"}
	}
	for name, spec := range bound {
		if spec.Expose {
			exposed[name] = spec.Value
			delete(bound, name)
		}
	}
	return exposed, bound, nil
}

// loadSecrets returns the values that the guest is given, and masks them. Those that are bound
// to hosts are not masked in its output: it never has them, and a mask would confirm its guesses.
func (a *Attempt) loadSecrets(life context.Context) (map[string]string, error) {
	ctx, stop := a.UntilStopped(life)
	defer stop()
	exposed, bound, err := a.Host.LoadSecrets(ctx, a.Spec.Owner, a.Spec.Secrets)
	if err != nil {
		return nil, err
	}
	if a.Mask = secrets.NewMask(exposed); a.policy.Seed != nil {
		for _, name := range a.policy.Seed.Secrets {
			value, _, _ := a.Host.LoadSecrets(ctx, a.Spec.Owner, []string{name}) // a deleted secret must not stop the boot
			a.Mask = a.Mask.With(value)
		}
	}
	if len(bound) > 0 {
		a.bound = newBoundSecrets(life, a, bound)
	}
	return exposed, context.Cause(ctx)
}

const (
	// secretsFresh is for how long secrets are used before they are read again. Only traffic has them read.
	secretsFresh = time.Second
	// These bound what is remembered of a secret that keeps changing.
	maxFormerValues, maxFormerHosts = 4, 256
)

// boundSecrets follows the rotation and removal of those that an attempt began with.
type boundSecrets struct {
	life    context.Context
	attempt *Attempt
	names   []string

	mu      sync.Mutex
	secrets web.Secrets // in the order of names, and replaced whole
	read    time.Time
	// unreadable says that the last read found one that could not be opened.
	unreadable bool
}

func newBoundSecrets(life context.Context, a *Attempt, specs map[string]schemas.SecretSpec) *boundSecrets {
	b := &boundSecrets{life: life, attempt: a, names: slices.Sorted(maps.Keys(specs)), read: time.Now()}
	for _, name := range b.names {
		b.secrets = append(b.secrets, updated(web.Secret{Name: name, Placeholder: placeholder(name)}, specs[name]))
	}
	return b
}

// placeholder depends on nothing else, so it holds through a rotation, a restore and a fork, and in saved files.
// Its end keeps one from being the start of another.
func placeholder(name string) string {
	return fmt.Sprintf("rekindle-secret-%s-%.4x", name, sha256.Sum256([]byte(name)))
}

func (b *boundSecrets) placeholders() map[string]string {
	variables := map[string]string{}
	if b != nil {
		for _, name := range b.names {
			variables[name] = placeholder(name)
		}
	}
	return variables
}

// current goes on with what it has while Redis is away. The VM is paused if that lasts.
func (b *boundSecrets) current() web.Secrets {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.read) < secretsFresh {
		return b.secrets
	}
	ctx, cancel := context.WithTimeout(b.life, secretsFresh)
	defer cancel()
	specs, err := b.attempt.Host.Backend.OpenSecrets(ctx, b.attempt.Spec.Owner, b.names)
	if b.read = time.Now(); err != nil && !errors.Is(err, jobs.ErrConflict) {
		return b.secrets
	}
	if err != nil && !b.unreadable {
		b.attempt.Reports.Warn("a secret counts as removed until its runner can open it: " + err.Error())
	}
	b.secrets, b.unreadable = slices.Clone(b.secrets), err != nil
	for i, s := range b.secrets {
		b.secrets[i] = updated(s, specs[s.Name])
	}
	return b.secrets
}

// updated returns a secret as its spec now has it. With no hosts, it has no value any more.
func updated(s web.Secret, spec schemas.SecretSpec) web.Secret {
	hosts, err := schemas.ParseSecretHosts(spec.Hosts)
	if err != nil || len(hosts) == 0 {
		spec.Value, spec.Headers = "", s.Headers
	}
	if s.Value != "" && s.Value != spec.Value {
		s.FormerValues = newest(s.FormerValues, []string{s.Value}, maxFormerValues)
	}
	if !slices.Equal(s.Hosts, hosts) {
		s.FormerHosts = newest(s.FormerHosts, s.Hosts, maxFormerHosts)
	}
	s.Value, s.Hosts, s.Headers = spec.Value, hosts, nil
	for _, header := range spec.Headers {
		s.Headers = append(s.Headers, http.CanonicalHeaderKey(header))
	}
	return s
}

func newest[T any](old, added []T, limit int) []T {
	all := slices.Concat(old, added)
	return all[max(len(all)-limit, 0):]
}
