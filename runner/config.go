package runner

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/runner/image"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/schemas"
)

// The defaults of a Config.
const (
	DefaultLease      = 15 * time.Second
	DefaultImageCache = 20 * schemas.GiB
)

const (
	minLease      = time.Second
	maxOvercommit = 100
	minHostMemory = 384 * mib
)

// Config is a runner's settings, named as its flags are. Zero fields take defaults.
type Config struct {
	// Dir holds the image cache, the memory that forks share, and the changes that wait to be checkpointed.
	Dir  string
	Name string
	// Advertise is the URL at which servers reach the runner's Handler.
	Advertise string
	// Queues are in priority order.
	Queues []string
	// HostMemory is how much of the host's memory the VMs may hold in total.
	HostMemory schemas.Size
	// Memory takes the place of that, and is how much they may be granted. Each VM's own
	// overhead then comes on top, and is bounded through MaxVMs.
	Memory schemas.Size
	MaxVMs int
	// Overcommit multiplies either total, and the default of MaxVMs, for tasks
	// that seldom use all they ask for. Zero means 1.
	Overcommit float64
	// MaxVMsPerOwner caps one owner's running tasks in the whole fleet.
	MaxVMsPerOwner int
	Lease          time.Duration
	AllowNet       []string
	LocalImages    []string
	ImageCache     schemas.Size
	SecretsDir     string
	// TrustProxy is as in [network.Proxy].
	TrustProxy bool
	// Key encrypts snapshots. Without one, the runner takes none.
	Key object.Key
	// SharedRegistries are open to every owner, at any address, with the runner's credentials.
	SharedRegistries []string
	// SingleUser says that only the runner's own user can submit, and so shares every registry.
	SingleUser bool
}

// Validate names the first setting that cannot work.
func (c Config) Validate() error {
	for _, queue := range c.Queues {
		if !schemas.ValidName(queue) {
			return fmt.Errorf("--queue: %q is not a valid name: use letters, digits, - and _", queue)
		}
	}
	switch {
	case c.Lease != 0 && c.Lease < minLease:
		return fmt.Errorf("--lease: %s is too short to renew: use %s or more", c.Lease, minLease)
	case c.Memory != 0 && int64(c.Memory) < minTaskMemory:
		return fmt.Errorf("--memory: %s holds no task: use %s or more", c.Memory, schemas.Size(minTaskMemory))
	case c.HostMemory != 0 && c.Memory != 0:
		return errors.New("--host-memory: it bounds what VMs hold, and --memory what they are granted: give only one")
	case c.HostMemory != 0 && int64(c.HostMemory) < minHostMemory:
		return fmt.Errorf("--host-memory: %s holds no VM: use %s or more", c.HostMemory, schemas.Size(minHostMemory))
	case c.MaxVMs < 0:
		return fmt.Errorf("--max-vms: %d is negative", c.MaxVMs)
	case c.Overcommit != 0 && !(c.Overcommit >= 1 && c.Overcommit <= maxOvercommit):
		return fmt.Errorf("--overcommit: %v is not a factor from 1 to %d", c.Overcommit, maxOvercommit)
	case c.MaxVMsPerOwner < 0:
		return fmt.Errorf("--max-vms-per-owner: %d is negative", c.MaxVMsPerOwner)
	}
	for _, dir := range c.LocalImages {
		if err := checkDir("--local-images", dir); err != nil {
			return err
		}
	}
	if c.SecretsDir != "" {
		if err := checkDir("--secrets-dir", c.SecretsDir); err != nil {
			return err
		}
	}
	_, err := c.registries()
	return err
}

func checkDir(flag, path string) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", flag, err)
	case !info.IsDir():
		return fmt.Errorf("%s: %s is not a folder", flag, path)
	}
	return nil
}

// complete validates a configuration and fills in its defaults.
func (c Config) complete() (_ Config, err error) {
	if err := c.Validate(); err != nil {
		return c, err
	}
	if c.Name == "" {
		if c.Name, err = os.Hostname(); err != nil {
			return c, fmt.Errorf("name the runner after its host (or set --name): %w", err)
		}
	}
	if len(c.Queues) == 0 {
		c.Queues = []string{schemas.DefaultQueue}
	}
	c.Lease, c.ImageCache = cmp.Or(c.Lease, DefaultLease), cmp.Or(c.ImageCache, DefaultImageCache)
	c.LocalImages = slices.Clone(c.LocalImages)
	for i, dir := range c.LocalImages {
		if c.LocalImages[i], err = filepath.Abs(dir); err != nil {
			return c, fmt.Errorf("--local-images: %w", err)
		}
	}
	return c.withLimits()
}

func (c Config) withLimits() (Config, error) {
	usable := int64(c.HostMemory)
	if usable == 0 && (c.Memory == 0 || c.MaxVMs == 0) {
		host, err := hostMemory()
		if err != nil {
			return c, fmt.Errorf("measure the host (or set --host-memory): %w", err)
		}
		usable = usableMemory(host)
	}
	maxVMs := defaultMaxVMs(usable, c.Memory)
	if c.Memory == 0 {
		c.HostMemory, maxVMs = schemas.Size(usable), int(usable/minTaskMemory)
	}
	c.MaxVMs = cmp.Or(c.MaxVMs, int(float64(maxVMs)*max(c.Overcommit, 1)))
	return c, nil
}

// ParseAllowNet returns the ranges of AllowNet.
func (c Config) ParseAllowNet() ([]network.Range, error) {
	allowNet := make([]network.Range, len(c.AllowNet))
	for i, text := range c.AllowNet {
		var err error
		if allowNet[i], err = network.ParseRange(text); err != nil {
			return nil, fmt.Errorf("--allow-net: %w", err)
		}
	}
	return allowNet, nil
}

func (c Config) registries() (r image.Registries, err error) {
	r.SingleUser, r.OwnersDir = c.SingleUser, c.SecretsDir
	for _, text := range c.SharedRegistries {
		prefix, err := image.ParsePrefix(text)
		if err != nil {
			return r, fmt.Errorf("--shared-registry: %w", err)
		}
		r.Shared = append(r.Shared, prefix)
	}
	r.AllowNet, err = c.ParseAllowNet()
	return r, err
}

func (c Config) imageDir() string { return filepath.Join(c.Dir, "images") }
