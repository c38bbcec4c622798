package template

import (
	"bytes"
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/driver"
)

// Control leads to a guest that knows every user but "stranger".
func (machine) Control() proto.Conn {
	host, guest := net.Pipe()
	handlers := proto.Handlers{proto.KindPrepare: proto.Decode(func(p proto.Preparation, _ *proto.Stream) error {
		if p.User == "stranger" {
			return proto.Permanentf("unknown user")
		}
		return nil
	})}
	go handlers.Serve(guest)            //nolint:errcheck // It ends with the host's side.
	conn, _ := proto.ReadGreeting(host) // A failure fails the first call.
	return conn
}

func page(part snapshot.Part, number int64, fill byte) snapshot.Page {
	if fill == 0 {
		return snapshot.Page{Part: part, Number: number}
	}
	return snapshot.Page{Part: part, Number: number, Data: filled(fill)}
}

func filled(fills ...byte) (pages []byte) {
	for _, fill := range fills {
		pages = append(pages, bytes.Repeat([]byte{fill}, snapshot.PageSize)...)
	}
	return pages
}

func pages(all ...snapshot.Page) snapshot.Pages {
	return func(yield func(snapshot.Page, error) bool) {
		_ = slices.ContainsFunc(all, func(p snapshot.Page) bool { return !yield(p, nil) })
	}
}

// Capture has left one page of its template alone, rewritten one and cleared one.
func (machine) Capture(context.Context, driver.CaptureOptions) (*driver.Capture, error) {
	return &driver.Capture{
		Devices:  stateOf(sized(16)),
		Template: &driver.Template{Pages: pages(page(snapshot.Memory, 0, 'm'), page(snapshot.Memory, 1, 'm'), page(snapshot.Memory, 2, 'm'))},
		Changes:  pages(page(snapshot.Memory, 1, 'x'), page(snapshot.Memory, 2, 0), page(snapshot.Disk, 1, 'd')),
	}, nil
}

// withImage returns a driver that has its blank template, and a spec with an image of its own.
func withImage(t *testing.T, monitor *fake) (*Driver, driver.Spec) {
	d, spec := open(t, monitor, folder(t)), sized(16)
	expect(t, d, spec, booted)
	spec.RootDisk, spec.Setup = filepath.Join(t.TempDir(), "image"), &proto.Setup{User: "app"}
	must(t, os.WriteFile(spec.RootDisk, nil, 0o600))
	return d, spec
}

func TestWhatStartsTwiceIsPrepared(t *testing.T) {
	d, spec := withImage(t, &fake{})
	for _, want := range []how{cloned, cloned, prepared, prepared} {
		expect(t, d, spec, want)
	}
	files := d.store.files(d.names(spec).prepared)
	for path, want := range map[string][]byte{files.Memory: filled('m', 'x', 0), files.Disk: filled(0, 'd')} {
		if got, err := os.ReadFile(path); err != nil || !bytes.HasPrefix(got, want) {
			t.Errorf("%s lacks the capture's pages: %v", path, err)
		}
	}
	changed, err := os.ReadFile(files.Changed)
	must(t, err)
	if got := []byte{changed[0], changed[snapshot.PageSize], changed[2*snapshot.PageSize]}; !bytes.Equal(got, []byte{0, 1, 1}) {
		t.Errorf("the first pages are marked %v", got)
	}
}

func TestNoTemplateIsToldOfATask(t *testing.T) {
	monitor := &fake{}
	d, spec := withImage(t, monitor)
	spec.Early = new(proto.Early)
	must(t, d.store.invalidate(d.names(spec).blank))
	starts := []how{booted, cloned, cloned, prepared}
	for _, want := range starts {
		expect(t, d, spec, want)
	}
	if told := int(monitor.told.Load()); told != len(starts) {
		t.Errorf("%d machines were given the first calls of %d tasks", told, len(starts))
	}
}

func TestAPreparedTemplateServesOnlyWhatItWasMadeOf(t *testing.T) {
	for name, change := range map[string]func(*Driver, *driver.Spec) error{
		"user":       func(_ *Driver, s *driver.Spec) error { s.Setup = &proto.Setup{User: "root"}; return nil },
		"disk":       func(_ *Driver, s *driver.Spec) error { s.Disk *= 2; return nil },
		"checkpoint": func(_ *Driver, s *driver.Spec) error { s.Setup.Restore = true; return nil },
		"image":      func(_ *Driver, s *driver.Spec) error { return os.WriteFile(s.RootDisk, []byte("newer"), 0) },
		"damage":     func(d *Driver, s *driver.Spec) error { return os.Truncate(d.store.files(d.names(*s).prepared).Disk, 1) },
		"blank template": func(d *Driver, s *driver.Spec) error {
			return os.Chtimes(d.store.files(d.names(*s).blank).Memory, time.Time{}, time.Unix(1, 0))
		},
	} {
		t.Run(name, func(t *testing.T) {
			d, spec := withImage(t, &fake{})
			d.Prepare(spec)
			d.Wait()
			expect(t, d, spec, prepared)
			time.Sleep(20 * time.Millisecond) // Files' times move in ticks.
			must(t, change(d, &spec))
			expect(t, d, spec, cloned)
		})
	}
}

func TestASetupThatTheGuestRefusesLeavesNothing(t *testing.T) {
	d, spec := withImage(t, &fake{})
	spec.Setup.User = "stranger"
	for range 3 {
		expect(t, d, spec, cloned)
	}
	if left := entries(t, d.store.dir); len(left) != 1 || len(d.builds.failed) > 0 {
		t.Errorf("the folder holds %v, and %v count as failed", left, d.builds.failed)
	}
}

func TestPreparedTemplatesAreEvictedFirst(t *testing.T) {
	d, spec := withImage(t, &fake{})
	d.Prepare(spec)
	d.Wait()
	d.store.limit = 2 * d.store.size(d.names(spec).blank)
	d.store.touch(d.names(spec).prepared)
	expect(t, d, sized(256), booted)
	expect(t, d, spec, cloned)
}

func TestAPreparedTemplateOutlastsABlankOneThatIsLongUnused(t *testing.T) {
	d, spec := withImage(t, &fake{})
	expect(t, d, sized(256), booted)
	d.Prepare(spec)
	d.Wait()
	n, later := d.names(spec), time.Now().Add(2*blankBonus)
	for _, name := range []string{n.blank, n.prepared} {
		must(t, os.Chtimes(d.store.checksumPath(name), time.Time{}, later))
	}
	d.store.limit = 2*d.store.size(n.blank) + d.store.size(n.prepared)
	expect(t, d, sized(512), booted)
	expect(t, d, spec, prepared)
}
