package firecracker

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReleasesWithWrongSnapshotsAreRefused(t *testing.T) {
	for release, refused := range map[string]bool{"1.14.0": true, "1.14.1": true, "1.14.2": false, "1.15.1": true, "1.16.0": true, "1.16.1": false} {
		dir := t.TempDir()
		for _, name := range []string{Program, Jailer} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\necho Firecracker v"+release+"\n"), 0o755); err != nil {
				t.Fatal(err)
			}
		}
		t.Setenv("PATH", dir)
		if _, err := New(Config{Dir: dir}); (err != nil && strings.Contains(err.Error(), "release "+release)) != refused {
			t.Errorf("%s: got %v", release, err)
		}
	}
}

func TestFreedPagesCannotUseUpTheMappings(t *testing.T) {
	const maxMapCount, others = 65530, 1000
	for ram := int64(200 << 20); ram < 240<<30; ram += ram / 7 {
		if runs := ram >> (12 + reportingOrder(ram)); runs > maxMapCount-others {
			t.Errorf("%d bytes of RAM can be cut into %d mappings", ram, runs)
		}
	}
}
