package natsstore_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/checkpoint/internal/storetest"
	"github.com/rekindle-vm/rekindle/checkpoint/natsstore"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
)

const waitTimeout = 2 * time.Minute

func TestConformance(t *testing.T) {
	storetest.Run(t, open(t, connect(t, start(t, &server.Options{})), natsstore.Config{}))
}

func TestFullStream(t *testing.T) {
	storetest.RunFull(t, open(t, connect(t, start(t, &server.Options{})), natsstore.Config{MaxBytes: 2 << 20}))
}

func TestFullServer(t *testing.T) {
	storetest.RunFull(t, open(t, connect(t, start(t, &server.Options{JetStreamMaxStore: 2 << 20})), natsstore.Config{}))
}

func TestReopen(t *testing.T) {
	js := connect(t, start(t, &server.Options{JetStreamMaxStore: 64 << 20}))
	_, err := natsstore.Open(t.Context(), js, natsstore.Config{MaxBytes: 1 << 30})
	if _, ok := errors.AsType[*jetstream.APIError](err); !ok {
		t.Errorf("a stream larger than the server: %v, want JetStream's error", err)
	}
	must(t, open(t, js, natsstore.Config{MaxBytes: 4 << 20}).Put(t.Context(), "kept", make([]byte, 512<<10)))
	for _, step := range []struct{ ask, want int64 }{{0, 4 << 20}, {8 << 20, 8 << 20}, {1 << 20, 1 << 20}} {
		open(t, js, natsstore.Config{MaxBytes: step.ask})
		stream, err := js.Stream(t.Context(), natsstore.Stream)
		must(t, err)
		if got := stream.CachedInfo().Config.MaxBytes; got != step.want {
			t.Errorf("opened with %d: the limit is %d, want %d", step.ask, got, step.want)
		}
	}
	if _, err := natsstore.Open(t.Context(), js, natsstore.Config{MaxBytes: 1 << 10}); err == nil || !strings.Contains(err.Error(), "cannot shrink") {
		t.Errorf("shrinking below the contents: %v", err)
	}
	_, err = open(t, js, natsstore.Config{}).Get(t.Context(), "kept")
	must(t, err)
}

func TestCluster(t *testing.T) {
	servers := startCluster(t)
	js := connect(t, servers...)
	var store *natsstore.Store
	eventually(t, func(ctx context.Context) (err error) {
		if store, err = natsstore.Open(ctx, js, natsstore.Config{Replicas: 3, MaxBytes: 8 << 20}); err != nil {
			return err
		}
		return store.Put(ctx, "kept", []byte("safe"))
	})
	storetest.Run(t, store)
	t.Run("Full", func(t *testing.T) { storetest.RunFull(t, store) })

	stream, err := js.Stream(t.Context(), natsstore.Stream)
	must(t, err)
	for _, s := range servers {
		if s.Name() == stream.CachedInfo().Cluster.Leader {
			s.Shutdown()
		}
	}
	eventually(t, func(ctx context.Context) error {
		data, err := store.Get(ctx, "kept")
		if err == nil && string(data) != "safe" || errors.Is(err, object.ErrNotFound) {
			t.Fatalf("after the leader was lost: %q, %v", data, err)
		}
		return err
	})
}

func startCluster(t *testing.T) []*server.Server {
	// Each server must be given a route before any of them has picked a port.
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, l.Close())
	var servers []*server.Server
	for i, port := range []int{l.Addr().(*net.TCPAddr).Port, server.RANDOM_PORT, server.RANDOM_PORT} {
		servers = append(servers, start(t, &server.Options{
			ServerName: fmt.Sprintf("n%d", i),
			Cluster:    server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: port},
			Routes:     server.RoutesFromStr("nats://" + l.Addr().String()),
		}))
	}
	return servers
}

func start(t *testing.T, opts *server.Options) *server.Server {
	t.Helper()
	opts.Host, opts.Port, opts.JetStream, opts.StoreDir, opts.NoSigs = "127.0.0.1", server.RANDOM_PORT, true, t.TempDir(), true
	s, err := server.NewServer(opts)
	must(t, err)
	s.Start()
	t.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	if !s.ReadyForConnections(waitTimeout) {
		t.Fatal("NATS did not start")
	}
	return s
}

func connect(t *testing.T, servers ...*server.Server) jetstream.JetStream {
	t.Helper()
	var urls []string
	for _, s := range servers {
		urls = append(urls, s.ClientURL())
	}
	nc, err := nats.Connect(strings.Join(urls, ","), nats.Timeout(waitTimeout))
	must(t, err)
	t.Cleanup(nc.Close)
	js, err := jetstream.New(nc)
	must(t, err)
	return js
}

func open(t *testing.T, js jetstream.JetStream, cfg natsstore.Config) *natsstore.Store {
	t.Helper()
	store, err := natsstore.Open(t.Context(), js, cfg)
	must(t, err)
	return store
}

// eventually repeats try through an election, during which requests go unanswered.
func eventually(t *testing.T, try func(context.Context) error) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); ; time.Sleep(50 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		err := try(ctx)
		cancel()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
