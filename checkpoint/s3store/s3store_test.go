package s3store_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/internal/storetest"
	"github.com/rekindle-vm/rekindle/checkpoint/s3store"
)

const accessKey, secretKey, bucket = "test-key", "test-secret", "chunks"

func TestSeaweedFS(t *testing.T) {
	isolate(t)
	query := "?endpoint=http://" + startSeaweedFS(t)
	open := func(path string) (*s3store.Store, error) { return s3store.Open(t.Context(), "s3://"+path+query) }

	store, err := open(bucket + "/some/prefix")
	must(t, err)
	storetest.Run(t, store)

	for _, path := range []string{bucket, bucket + "/some", bucket + "/some/pre"} {
		other, err := open(path)
		must(t, err)
		if names := storetest.Names(t, other, ""); len(names) > 0 {
			t.Errorf("%s sees another prefix's objects: %q", path, names)
		}
	}
	_, err = open("missing")
	expectError(t, err, "does not exist")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
	_, err = open(bucket)
	expectError(t, err, "check AWS_ACCESS_KEY_ID")
}

func TestQuotaIsErrFull(t *testing.T) {
	isolate(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			http.Error(w, "<Error><Code>QuotaExceeded</Code></Error>", http.StatusForbidden)
		}
	}))
	defer server.Close()
	t.Setenv("AWS_ENDPOINT_URL", server.URL)
	store, err := s3store.Open(t.Context(), "s3://chunks?region=here")
	must(t, err)
	if err := store.Put(t.Context(), "a", []byte("a")); !errors.Is(err, checkpoint.ErrFull) {
		t.Errorf("Put = %v, want ErrFull", err)
	}
}

func TestBadURLs(t *testing.T) {
	isolate(t)
	for url, want := range map[string]string{
		"chunks":                                "must look like",
		"s3:///prefix":                          "must look like",
		"s3://chunks":                           "set the endpoint",
		"s3://chunks?endpoint=127.0.0.1":        "set the endpoint",
		"s3://chunks?endpiont=http://127.0.0.1": `unknown parameter "endpiont"`,
		"s3://key:hunter2@chunks":               "not in the URL",
	} {
		_, err := s3store.Open(t.Context(), url)
		if expectError(t, err, want); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error repeats the secret: %v", err)
		}
	}
}

// isolate keeps the developer's own AWS settings out of the test.
func isolate(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", accessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", secretKey)
	for _, name := range []string{"AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL", "AWS_REGION"} {
		t.Setenv(name, "")
	}
}

// startSeaweedFS returns the address of a server on loopback that has the bucket.
// The server takes its one account from the environment.
func startSeaweedFS(t *testing.T) string {
	weed, err := exec.LookPath("weed")
	if err != nil {
		t.Skip("SKIPPED: S3 against SeaweedFS, because weed is not on PATH")
	}
	dir, ports := t.TempDir(), freePorts(t, 8)
	args := []string{
		"server", "-s3", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0", "-s3.port.iceberg=0",
		"-filer.localSocket=" + filepath.Join(dir, "filer.sock"), "-s3.localSocket=" + filepath.Join(dir, "s3.sock"),
	}
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		args = append(args, fmt.Sprintf("-%s.port=%d", part, ports[2*i]), fmt.Sprintf("-%s.port.grpc=%d", part, ports[2*i+1]))
	}
	var log strings.Builder
	cmd := exec.CommandContext(t.Context(), weed, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &log, &log
	must(t, cmd.Start())
	t.Cleanup(func() {
		if err := cmd.Wait(); t.Failed() {
			t.Logf("weed: %v\n%s", err, &log)
		}
		removeSockets(t, ports)
	})
	address := fmt.Sprint("127.0.0.1:", ports[0])
	makeBucket(t, address)
	return address
}

// removeSockets removes what weed makes in /tmp for its ports, whatever its flags say.
func removeSockets(t *testing.T, ports []int) {
	for _, port := range ports {
		sockets, err := filepath.Glob(fmt.Sprintf("/tmp/seaweedfs-*-%d.sock", port))
		must(t, err)
		for _, socket := range sockets {
			must(t, os.Remove(socket))
		}
	}
}

func makeBucket(t *testing.T, address string) {
	client, err := minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(accessKey, secretKey, ""), MaxRetries: 1})
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for ; ; time.Sleep(100 * time.Millisecond) {
		err := client.MakeBucket(ctx, bucket, minio.MakeBucketOptions{})
		if err == nil {
			return
		}
		if ctx.Err() != nil {
			t.Fatalf("SeaweedFS did not start: %v", err)
		}
	}
}

func freePorts(t *testing.T, n int) []int {
	ports := make([]int, n)
	for i := range ports {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer func() { must(t, l.Close()) }() // held until all are picked, so that they differ
		ports[i] = l.Addr().(*net.TCPAddr).Port
	}
	return ports
}

func expectError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
