package template

import (
	"context"
	"errors"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver"
)

func TestOneTemplateServesASizeAndEveryGrant(t *testing.T) {
	d := open(t, &fake{}, folder(t))
	expect(t, d, sized(128), booted)
	expect(t, d, driver.Spec{RootDisk: "another image", Disk: 1 << 40, VCPUs: 1, Memory: 121 * mib}, cloned)
	expect(t, d, driver.Spec{Disk: driver.MinDisk, VCPUs: 1, Memory: 128 * mib, Grant: 16 * mib}, cloned)
	expect(t, d, sized(129), booted)
	expect(t, d, driver.Spec{Disk: driver.MinDisk, VCPUs: 2, Memory: 128 * mib}, booted)
}

func TestAStaleTemplateIsRebuilt(t *testing.T) {
	monitor := &fake{}
	d := open(t, monitor, folder(t))
	expect(t, d, sized(16), booted)
	monitor.version = "newer"
	expect(t, d, sized(16), booted)
	expect(t, d, sized(16), cloned)
}

func TestADamagedTemplateIsRebuilt(t *testing.T) {
	poke := func(path string, offset int64) error {
		f, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = f.WriteAt([]byte("!"), offset)
		return errors.Join(err, f.Close())
	}
	for damage, do := range map[string]func(s *store, name string) error{
		"a byte of data":   func(s *store, name string) error { return poke(s.files(name).Memory, 5000) },
		"a byte of a hole": func(s *store, name string) error { return poke(s.files(name).Memory, 100*mib) },
		"cut short":        func(s *store, name string) error { return os.Truncate(s.files(name).Memory, mib) },
		"no state":         func(s *store, name string) error { return os.Remove(s.files(name).Devices) },
		"empty checksum":   func(s *store, name string) error { return os.Truncate(s.checksumPath(name), 0) },
		"no checksum":      func(s *store, name string) error { return os.Remove(s.checksumPath(name)) },
		"no folder":        func(s *store, _ string) error { return os.RemoveAll(s.dir) },
	} {
		t.Run(damage, func(t *testing.T) {
			d := open(t, &fake{}, folder(t))
			expect(t, d, sized(16), booted)
			expect(t, d, sized(16), cloned)
			time.Sleep(20 * time.Millisecond) // Files' times move in ticks.
			must(t, do(d.store, d.names(sized(16)).blank))
			expect(t, d, sized(16), booted)
			expect(t, d, sized(16), cloned)
		})
	}
}

func TestAFailedCloneFallsBackOnABoot(t *testing.T) {
	for name, cloneErr := range map[string]func(context.Context) error{"fails": fail, "hangs": hang} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				monitor := &fake{}
				d := open(t, monitor, folder(t))
				expect(t, d, sized(16), booted)
				monitor.onClone = func(ctx context.Context) error {
					monitor.onClone = nil
					return cloneErr(ctx)
				}
				expect(t, d, sized(16), booted)
				expect(t, d, sized(16), cloned)
				if saves := monitor.saves.Load(); saves != 2 {
					t.Errorf("the template was built %d times, want 2", saves)
				}
			})
		})
	}
}

func TestAStartThatFailsEitherWaySparesTheTemplate(t *testing.T) {
	monitor := &fake{}
	d := open(t, monitor, folder(t))
	expect(t, d, sized(16), booted)
	monitor.onBoot, monitor.onClone = fail, fail
	if _, err := d.Start(t.Context(), sized(16)); err == nil {
		t.Error("the start succeeded")
	}
	monitor.onClone = nil
	expect(t, d, sized(16), cloned)
}

func TestAFailedBuildIsRetriedOnlyLater(t *testing.T) {
	for name, monitor := range map[string]*fake{"save": {onBuild: fail}, "trial": {onClone: fail}, "hang": {onBuild: hang}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir := folder(t)
				d := open(t, monitor, dir)
				expect(t, d, sized(16), booted)
				expect(t, d, sized(16), booted)
				if saves, left := monitor.saves.Load(), entries(t, dir); saves != 1 || len(left) > 0 {
					t.Errorf("%d builds left %v", saves, left)
				}
				time.Sleep(retryAfter)
				monitor.onBuild, monitor.onClone = nil, nil
				expect(t, d, sized(16), booted)
				expect(t, d, sized(16), cloned)
			})
		})
	}
}

func TestCloseAbandonsABuild(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, monitor, began := folder(t), &fake{onBuild: hang}, time.Now()
		d := open(t, monitor, dir)
		d.Build(sized(128))
		synctest.Wait()
		must(t, d.Close())
		if saves, left := monitor.saves.Load(), entries(t, dir); saves != 1 || len(left) > 0 || time.Since(began) > 0 {
			t.Errorf("%d builds left %v, after %v", saves, left, time.Since(began))
		}
	})
}
