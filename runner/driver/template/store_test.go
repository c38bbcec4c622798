package template

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// Drivers share nothing but the folder, as processes do.
func TestDriversThatShareAFolderBuildOnce(t *testing.T) {
	dir, monitor := folder(t), &fake{}
	var wg sync.WaitGroup
	for range 8 {
		d := open(t, monitor, dir)
		wg.Go(func() {
			for d.Clones() < 20 {
				if _, err := d.Start(t.Context(), sized(128)); err != nil {
					t.Error(err)
					return
				}
			}
			d.Wait()
		})
	}
	wg.Wait()
	if saves := monitor.saves.Load(); saves != 1 {
		t.Errorf("one template took %d builds", saves)
	}
}

func TestTheFolderIsBounded(t *testing.T) {
	d := open(t, &fake{}, folder(t))
	build := func(vcpus int) string {
		spec := sized(16)
		spec.VCPUs = vcpus
		expect(t, d, spec, booted)
		return d.names(spec).blank
	}
	popular, forgotten, cloning := build(1), build(2), build(3)
	d.store.limit = d.store.size(popular) * 7 / 2
	_, release, err := d.store.use(cloning)
	must(t, err)
	for vcpus := 4; vcpus < 8; vcpus++ {
		expect(t, d, sized(16), cloned)
		build(vcpus)
	}
	if d.store.touch(forgotten) || d.store.verify(cloning) != nil {
		t.Errorf("want %s gone and %s kept, among %v", forgotten, cloning, entries(t, d.store.dir))
	}
	release()
	if build(8); len(entries(t, d.store.dir)) != 3 {
		t.Errorf("room for three holds %v", entries(t, d.store.dir))
	}
}

func TestABuildClearsLeftoversAndNothingElse(t *testing.T) {
	dir := folder(t)
	d := open(t, &fake{}, dir)
	for _, name := range []string{draft, "of-an-earlier-boot" + suffix, "holiday-photos"} {
		must(t, os.Mkdir(filepath.Join(dir, name), 0o700))
		must(t, os.WriteFile(d.store.checksumPath(name), nil, 0o600))
		must(t, os.Chtimes(d.store.checksumPath(name), time.Time{}, time.Unix(1, 0)))
	}
	expect(t, d, sized(16), booted)
	if got := entries(t, dir); len(got) != 2 || got[0] != d.store.path(d.names(sized(16)).blank) || got[1] != d.store.path("holiday-photos") {
		t.Errorf("the folder holds %v", got)
	}
}

func TestAFolderThatOthersCanWriteToIsRefused(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o777))
	if _, err := New(&fake{}, dir, nil); err == nil || !strings.Contains(err.Error(), "another user can write to "+dir) {
		t.Errorf("got %v", err)
	}
}
