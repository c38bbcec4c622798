// Package s3test runs SeaweedFS, a real S3 server, for tests.
package s3test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// The server's one account, and its one bucket.
const (
	accessKey = "test-key"
	secretKey = "test-secret"
	Bucket    = "chunks"
)

// Env is the environment that signs a program in, and overrides the developer's own AWS settings.
func Env() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + secretKey,
		"AWS_SESSION_TOKEN=", "AWS_ENDPOINT_URL=", "AWS_REGION=",
	}
}

// Server is a SeaweedFS process on loopback.
type Server struct {
	client *minio.Client
}

// Start starts a server, until the test ends. It skips the test if weed is not on PATH.
func Start(t testing.TB) *Server {
	t.Helper()
	weed, err := exec.LookPath("weed")
	if err != nil {
		t.Skip("S3 needs SeaweedFS: put weed on PATH, or micromamba, with which `make test` installs it")
	}
	dir, ports := t.TempDir(), freePorts(t, 8)
	var log strings.Builder
	cmd := exec.CommandContext(t.Context(), weed, arguments(dir, ports)...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, append(os.Environ(), Env()...), &log, &log
	must(t, cmd.Start())
	t.Cleanup(func() {
		if err := cmd.Wait(); t.Failed() {
			t.Logf("weed: %v\n%s", err, &log)
		}
		removeSockets(t, ports)
	})
	client, err := minio.New(fmt.Sprint("127.0.0.1:", ports[0]),
		&minio.Options{Creds: credentials.NewStaticV4(accessKey, secretKey, ""), MaxRetries: 1})
	must(t, err)
	makeBucket(t, client)
	return &Server{client}
}

// URL names a path on the server, BUCKET or BUCKET/PREFIX, as --chunks-url takes it.
func (s *Server) URL(path string) string {
	return "s3://" + path + "?endpoint=" + s.client.EndpointURL().String()
}

// Keys lists all that is in the bucket.
func (s *Server) Keys(t testing.TB) (keys []string) {
	t.Helper()
	for object := range s.client.ListObjectsIter(t.Context(), Bucket, minio.ListObjectsOptions{Recursive: true}) {
		must(t, object.Err)
		keys = append(keys, object.Key)
	}
	return keys
}

func arguments(dir string, ports []int) []string {
	args := []string{
		"server", "-s3", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0", "-s3.port.iceberg=0",
		"-filer.localSocket=" + filepath.Join(dir, "filer.sock"), "-s3.localSocket=" + filepath.Join(dir, "s3.sock"),
	}
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		args = append(args, fmt.Sprintf("-%s.port=%d", part, ports[2*i]), fmt.Sprintf("-%s.port.grpc=%d", part, ports[2*i+1]))
	}
	return args
}

// removeSockets removes what weed makes in /tmp for its ports, whatever its flags say.
func removeSockets(t testing.TB, ports []int) {
	for _, port := range ports {
		sockets, err := filepath.Glob(fmt.Sprintf("/tmp/seaweedfs-*-%d.sock", port))
		must(t, err)
		for _, socket := range sockets {
			must(t, os.Remove(socket))
		}
	}
}

func makeBucket(t testing.TB, client *minio.Client) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	for ; ; time.Sleep(100 * time.Millisecond) {
		err := client.MakeBucket(ctx, Bucket, minio.MakeBucketOptions{})
		if err == nil {
			return
		}
		if ctx.Err() != nil {
			t.Fatalf("SeaweedFS did not start: %v", err)
		}
	}
}

func freePorts(t testing.TB, n int) []int {
	ports := make([]int, n)
	for i := range ports {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer func() { must(t, l.Close()) }() // held until all are picked, so that they differ
		ports[i] = l.Addr().(*net.TCPAddr).Port
	}
	return ports
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
