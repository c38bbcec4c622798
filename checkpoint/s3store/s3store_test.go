package s3store_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/checkpoint/internal/storetest"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/checkpoint/s3store"
	"github.com/rekindle-vm/rekindle/checkpoint/s3store/s3test"
)

const bucket = s3test.Bucket

func TestSeaweedFS(t *testing.T) {
	isolate(t)
	server := s3test.Start(t)
	open := func(path string) (*s3store.Store, error) { return s3store.Open(t.Context(), server.URL(path)) }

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
	if err := store.Put(t.Context(), "a", []byte("a")); !errors.Is(err, object.ErrFull) {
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
	for _, setting := range s3test.Env() {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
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
