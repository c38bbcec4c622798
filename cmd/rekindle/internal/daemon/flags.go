package daemon

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/choose"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	localNATS  = "nats://127.0.0.1:4222"
	localRedis = "redis://127.0.0.1:6379"
)

// settings receives a daemon's flags.
type settings struct {
	Config
	logging logging
}

func (s *settings) serverFlags(f *pflag.FlagSet, domain string) {
	f.StringVar(&s.Listen, "listen", "127.0.0.1:8420", "`address` of the HTTP API")
	f.StringVar(&s.Domain, "domain", domain, "`name` below which each port of a sandbox has a URL, as PORT-ID.NAME")
	s.httpFlags(f)
	f.Var(duration(&s.Upkeep.Retention, jobs.DefaultRetention), "retention", "how long a finished task or a sleeping sandbox is kept")
	f.StringToIntVar(&s.Upkeep.Weights, "owner-weight", nil, "give an owner N starts for each of another's while both have tasks waiting, as `OWNER=N`; repeatable")
	f.StringSliceVar(&s.Upkeep.Forget, "forget-ledger", nil, "delete what another Redis left in the stores; the log gives its `name`")
}

func (s *settings) httpFlags(f *pflag.FlagSet) {
	f.StringVar(&s.TokenFile, "token-file", "", "`file` of the API's tokens; required to listen beyond loopback")
	f.StringVar(&s.TLSCert, "tls-cert", "", "certificate `file`, to serve HTTPS")
	f.StringVar(&s.TLSKey, "tls-key", "", "key `file` of --tls-cert")
}

func (s *settings) runnerFlags(f *pflag.FlagSet) {
	r := &s.Runner
	r.ImageCache = runner.DefaultImageCache
	f.StringVar(&s.Dir, "dir", defaultDir(), "`folder` for data")
	f.StringVar(&s.Driver, "driver", choose.Auto, "`name` of the VM driver: auto, firecracker, qemu, gvisor, or qemu-tcg to emulate, which is no security boundary")
	f.StringVar(&s.Templates, "templates", "", "`folder` of the templates that VMs are cloned from, or off (default: in --dir)")
	f.StringVar(&r.Name, "name", "", "the runner's `name`, unique in the fleet (default: the host's)")
	f.StringSliceVar(&r.Queues, "queue", []string{"default"}, "`name` of a queue to serve; repeat in priority order")
	f.Var(&r.HostMemory, "host-memory", "memory that VMs may hold in total (default: nine tenths of the host's)")
	f.Var(&r.Memory, "memory", "in place of --host-memory, memory that VMs may be granted in total, idle or not")
	f.IntVar(&r.MaxVMs, "max-vms", 0, "most VMs at once (default: what the host can hold)")
	f.Float64Var(&r.Overcommit, "overcommit", 1, "`factor` by which running tasks may ask for more than that memory, while the host has it to spare")
	f.IntVar(&r.MaxVMsPerOwner, "max-vms-per-owner", 0, "most VMs of one owner in the whole fleet (default: no limit)")
	f.Var(duration(&r.Lease, runner.DefaultLease), "lease", "how long a silent runner keeps its tasks")
	f.StringSliceVar(&r.AllowNet, "allow-net", nil, "private range that a task may ask for, as `CIDR[:PORT]`; repeatable")
	f.BoolVar(&r.TrustProxy, "trust-proxy", false, "let guests ask HTTPS_PROXY and HTTP_PROXY for names that this host cannot look up; the proxy must refuse private addresses")
	f.StringSliceVar(&r.LocalImages, "local-images", nil, "`folder` from which every owner may name oci: and docker-archive: images; repeatable")
	f.StringSliceVar(&r.SharedRegistries, "shared-registry", nil, "registry that every owner may pull from with this user's docker login, as `HOST[:PORT][/PATH]`; repeatable")
	f.Var(&r.ImageCache, "image-cache", "disk that cached images may take")
	f.StringVar(&r.SecretsDir, "secrets-dir", "", "`folder` of secrets: NAME for everyone, OWNER/NAME for one owner, OWNER/.docker for its registry logins")
}

func (s *settings) storeFlags(f *pflag.FlagSet, natsURL, redisURL string) {
	st := &s.Stores
	f.StringVar(&st.NATSURL, "nats-url", natsURL, "`URL` of NATS, or several with commas")
	f.StringVar(&st.NATSCreds, "nats-creds", "", "NATS credentials `file`")
	f.IntVar(&st.Streams.Replicas, "nats-replicas", 0, "copies of each stream (default: as they are; new ones get 3 on a cluster)")
	f.Var((*schemas.Size)(&st.Streams.Storage), "storage", "total size of the streams (default: as they are; new ones get up to 32GiB)")
	f.StringVar(&st.RedisURL, "redis-url", redisURL, "`URL` of Redis, or of its Sentinels with ?master_name=NAME&addr=HOST:PORT")
	f.BoolVar(&st.RedisDurable, "redis-durable", false, "vouch for what Redis does not show: its hidden settings are safe, and no hidden replica is ever promoted")
	f.StringVar(&st.ChunksURL, "chunks-url", "", "`URL` of an S3 bucket for checkpoints, snapshots and uploads (default: JetStream)")
	f.StringVar(&s.KeyFile, "key-file", "", "`file` of the key that encrypts snapshots and secrets and signs webhooks, the same on every daemon (default: a runner makes its own in --dir)")
	f.StringSliceVar(&s.OldKeyFiles, "old-key-file", nil, "`file` of an earlier key, which stored secrets may still be under, and which signs webhooks too; repeatable")
	f.StringVar(&s.StoreCA, "store-ca", "", "`file` of the authorities that sign the certificates of NATS, Redis and runners")
	f.StringVar(&s.StoreCert, "store-cert", "", "client certificate `file` for NATS and Redis")
	f.StringVar(&s.StoreKey, "store-key", "", "key `file` of --store-cert")
}

func duration(d *time.Duration, initial time.Duration) pflag.Value {
	*d = initial
	return (*schemas.Duration)(d)
}

// fromEnv sets each flag that the command line left alone from its variable.
func fromEnv(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		name := "REKINDLE_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		if value := os.Getenv(name); value != "" && !f.Changed {
			if setErr := f.Value.Set(value); setErr != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", name, setErr))
			}
		}
	})
	return err
}

func (s *settings) config() (Config, error) {
	if s.Stores.Streams.Replicas < 0 {
		return s.Config, fmt.Errorf("--nats-replicas: %d is negative", s.Stores.Streams.Replicas)
	}
	return s.Config, nil
}
