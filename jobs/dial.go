package jobs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/rekindle-vm/rekindle/jobs/sentinel"
)

// go-redis would print each failed dial to stderr; its callers report them better.
func init() { logging.Disable() }

func dialNATS(cfg Config, log *slog.Logger) (*nats.Conn, error) {
	opts := []nats.Option{
		nats.Name("rekindle"),
		nats.MaxReconnects(-1), nats.ReconnectWait(250 * time.Millisecond), nats.IgnoreAuthErrorAbort(),
		// Notice a silent server within seconds, and send nothing stale after an outage.
		nats.PingInterval(2 * time.Second), nats.MaxPingsOutstanding(3), nats.ReconnectBufSize(-1),
		nats.FlusherTimeout(5 * time.Second), nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { log.Warn("lost NATS; reconnecting", "error", err) }),
		nats.ReconnectHandler(func(c *nats.Conn) { log.Info("reconnected to NATS", "url", c.ConnectedUrlRedacted()) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn("NATS", "error", err) }),
	}
	if cfg.NATSCreds != "" {
		opts = append(opts, nats.UserCredentials(cfg.NATSCreds))
	}
	if cfg.TLS != nil && strings.HasPrefix(cfg.NATSURL, "tls://") {
		opts = append(opts, nats.ClientTLSConfig(func() (none tls.Certificate, _ error) {
			if certs := cfg.TLS().Certificates; len(certs) > 0 {
				return certs[0], nil
			}
			return none, nil
		}, func() (*x509.CertPool, error) { return cfg.TLS().RootCAs, nil }))
	}
	conn, err := nats.Connect(cfg.NATSURL, opts...)
	if err != nil {
		return nil, fmt.Errorf("connect to NATS at %s (--nats-url): %w", hosts(cfg.NATSURL), withoutURL(err))
	}
	return conn, nil
}

// electionTimeout is how long a daemon that is starting waits for JetStream's leaders.
const electionTimeout = time.Minute

// awaitLeader repeats a step that JetStream leaves unanswered, as it does during
// an election, and while another daemon is creating the same stream.
func awaitLeader[T any](ctx context.Context, log *slog.Logger, open func() (T, error)) (T, error) {
	const temporarilyUnavailable = 10008
	pace := backoff.NewExponentialBackOff(backoff.WithMaxInterval(2*time.Second), backoff.WithMaxElapsedTime(electionTimeout))
	return backoff.RetryNotifyWithData(func() (T, error) {
		opened, err := open()
		apiErr, answered := errors.AsType[*jetstream.APIError](err)
		if errors.Is(err, context.DeadlineExceeded) || answered && apiErr.ErrorCode == temporarilyUnavailable {
			return opened, err
		}
		return opened, backoff.Permanent(err)
	}, backoff.WithContext(pace, ctx), func(err error, _ time.Duration) {
		log.Warn("waiting for JetStream to have a leader", "error", err)
	})
}

// redisClient is a client of the primary, with its Sentinels if the URL names any.
type redisClient struct {
	*redis.Client
	sentinels *sentinel.Group
}

func (c redisClient) Close() error {
	if c.sentinels != nil {
		defer c.sentinels.Close()
	}
	return c.Client.Close()
}

func dialRedis(ctx context.Context, cfg Config) (redisClient, error) {
	open := newRedis
	if strings.Contains(cfg.RedisURL, "master_name=") {
		open = followSentinels
	}
	client, err := open(ctx, cfg)
	if err != nil {
		return redisClient{}, err
	}
	if err := client.Ping(ctx).Err(); err != nil {
		return redisClient{}, errors.Join(unreachableRedis(cfg, err), client.Close())
	}
	return client, nil
}

func newRedis(_ context.Context, cfg Config) (redisClient, error) {
	opts, err := redis.ParseURL(cfg.RedisURL)
	if err != nil {
		return redisClient{}, badRedisURL(err)
	}
	opts.ContextTimeoutEnabled, opts.Dialer, opts.DialerRetries = true, redisDialer(cfg, opts.TLSConfig), 1
	return redisClient{Client: redis.NewClient(opts)}, nil
}

func followSentinels(ctx context.Context, cfg Config) (redisClient, error) {
	opts, err := redis.ParseFailoverURL(cfg.RedisURL)
	if err != nil {
		return redisClient{}, badRedisURL(err)
	}
	if opts.Dialer = redisDialer(cfg, opts.TLSConfig); opts.Password == "" {
		opts.Username, opts.Password = opts.SentinelUsername, opts.SentinelPassword
	}
	sentinels, err := sentinel.Follow(ctx, opts, cfg.withLog().Log)
	if err != nil {
		return redisClient{}, unreachableRedis(cfg, err)
	}
	return redisClient{sentinels.NewClient(), sentinels}, nil
}

// redisDialer uses TLS if the URL did. It sets no server name, so that each connection verifies the host that it dials.
func redisDialer(cfg Config, parsed *tls.Config) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if parsed == nil {
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		var dialer tls.Dialer
		if cfg.TLS != nil {
			dialer.Config = cfg.TLS()
		}
		return dialer.DialContext(ctx, network, address)
	}
}

func badRedisURL(err error) error { return fmt.Errorf("read --redis-url: %w", withoutURL(err)) }

func unreachableRedis(cfg Config, err error) error {
	return fmt.Errorf("connect to Redis at %s (--redis-url): %w", hosts(cfg.RedisURL), err)
}

// hosts reduces a list of URLs to their addresses, to keep credentials out of errors.
func hosts(urls string) string {
	var addresses []string
	for raw := range strings.SplitSeq(urls, ",") {
		if _, rest, found := strings.Cut(raw, "://"); found {
			raw = rest
		}
		raw, _, _ = strings.Cut(raw[strings.LastIndex(raw, "@")+1:], "?")
		addresses = append(addresses, raw)
	}
	return strings.Join(addresses, ",")
}

// withoutURL strips the URL, password and all, that net/url puts in its errors.
func withoutURL(err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return urlErr.Err
	}
	return err
}
