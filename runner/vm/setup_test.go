package vm_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

// failing is a driver that looks at what a machine would be sent, and starts none.
type failing struct {
	driver.Driver
	look func(*proto.Early)
}

var errNoMonitor = errors.New("no monitor")

func (d failing) Start(_ context.Context, spec driver.Spec) (driver.Machine, error) {
	d.look(spec.Early)
	return nil, errNoMonitor
}

type conn struct {
	io.Reader
	io.Writer
	io.Closer
}

// awaitQueued returns what goes ahead of a greeting, once that holds a text.
func awaitQueued(ctx context.Context, early *proto.Early, text string) []byte {
	var sent bytes.Buffer
	for ; !strings.Contains(sent.String(), text) && ctx.Err() == nil; time.Sleep(time.Millisecond) {
		sent.Reset()
		_, _ = early.ReadGreeting(conn{Reader: strings.NewReader(""), Writer: &sent}) // no greeting comes
	}
	return sent.Bytes()
}

func TestTheWholeSetUpGoesAheadOfTheGreeting(t *testing.T) {
	ctx := testContext(t)
	var sent []byte
	_, err := vm.Start(ctx, failing{look: func(early *proto.Early) { sent = awaitQueued(ctx, early, "the end") }}, vm.Config{
		Input: []byte("1"), State: []byte("2"), SkipPersisted: true,
		Restore: func(_ context.Context, w io.Writer) error { _, err := io.WriteString(w, "checkpoint"); return err },
		Files: []vm.InitialFile{
			given("kept", "stale"), givenBlob("covered", nil), given("/tmp/a", "a"), givenBlob("/tmp/linked", &vm.SetupError{Message: "expired"}),
			givenBlob("/tmp/b", nil), given("last", "the end"),
		},
	})
	if !errors.Is(err, errNoMonitor) {
		t.Fatal(err)
	}

	got := make(chan string, 4)
	read := func(name string, r io.Reader) error {
		content, err := io.ReadAll(r)
		got <- name + "=" + string(content)
		return err
	}
	guest := proto.Handlers{proto.KindWriteFiles: proto.HandleWriteFiles(
		func(path string) bool { return !strings.HasPrefix(path, "/tmp") || path == "/tmp/linked" },
		func(file proto.File, content io.Reader) error { return read(file.Path, content) },
	)}.AfterConfigure(func(c proto.Config, restore io.Reader) error { return read(string(c.Input)+string(c.State), restore) })
	silent, host := net.Pipe()
	defer func() { must(t, host.Close()) }()
	go func() { _ = guest.Serve(conn{io.MultiReader(bytes.NewReader(sent), silent), io.Discard, silent}) }()
	for _, want := range []string{"12=checkpoint", "/tmp/a=a", "/tmp/b=b"} {
		select {
		case got := <-got:
			if got != want {
				t.Errorf("the guest got %q, want %q", got, want)
			}
		case <-ctx.Done():
			t.Fatalf("the guest never got %q", want)
		}
	}
}

func TestAFailedStartEndsTheReadingOfItsFiles(t *testing.T) {
	opened, ended := make(chan struct{}), 0
	stall := func(ctx context.Context) error {
		opened <- struct{}{}
		<-ctx.Done()
		ended++
		return ctx.Err()
	}
	for i, config := range []vm.Config{
		{Files: []vm.InitialFile{{Path: "file", Open: func(ctx context.Context) (io.ReadCloser, error) { return nil, stall(ctx) }}}},
		{Restore: func(ctx context.Context, _ io.Writer) error { return stall(ctx) }},
	} {
		_, err := vm.Start(t.Context(), failing{look: func(*proto.Early) { <-opened }}, config)
		if !errors.Is(err, errNoMonitor) || ended != i+1 {
			t.Errorf("got %v, with %d of %d given up", err, ended, i+1)
		}
	}
}

// givenBlob holds the last letter of its path, unless opening it fails.
func givenBlob(path string, failure error) vm.InitialFile {
	return vm.InitialFile{Path: path, Blob: true, Open: func(context.Context) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader(path[len(path)-1:])), failure
	}}
}

func TestAResumedTaskFailsOnlyForAnExpiredBlobThatItNeeds(t *testing.T) {
	expired := func(path string) vm.InitialFile {
		return givenBlob(path, &vm.SetupError{Message: filepath.Base(path) + " has expired"})
	}
	_, err := vm.Start(testContext(t), sim.New(nil), vm.Config{
		VCPUs: 1, Memory: 64 * mib, Disk: 256 * mib, RootDisk: "unused", SkipPersisted: true,
		Files: []vm.InitialFile{expired("covered"), expired("/tmp/needed"), given("/tmp/after", "a")},
	})
	if setup, ok := errors.AsType[*vm.SetupError](err); !ok || setup.Message != "needed has expired" {
		t.Errorf("got %v", err)
	}
}

// setups is a driver that keeps what each machine's template would be prepared with, and starts none.
type setups struct {
	driver.Driver
	seen []proto.Setup
}

func (d *setups) Start(_ context.Context, spec driver.Spec) (driver.Machine, error) {
	d.seen = append(d.seen, *spec.Setup)
	return nil, errNoMonitor
}

func TestStartsFromCheckpointsShareATemplate(t *testing.T) {
	for _, restore := range []func(context.Context, io.Writer) error{nil, func(context.Context, io.Writer) error { return nil }} {
		var d setups
		for _, user := range []string{"one", "another"} {
			if _, err := vm.Start(t.Context(), &d, vm.Config{User: user, Workdir: "/" + user, Restore: restore}); !errors.Is(err, errNoMonitor) {
				t.Fatal(err)
			}
		}
		if shared := reflect.DeepEqual(d.seen[0], d.seen[1]); shared != (restore != nil) {
			t.Errorf("the templates are %+v", d.seen)
		}
	}
}
