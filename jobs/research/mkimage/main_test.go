package main

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inputs writes a bare ELF header and a CA bundle, and returns the former's path.
func inputs(t *testing.T) string {
	t.Helper()
	header := elf.Header64{Machine: uint16(elf.EM_X86_64), Version: uint32(elf.EV_CURRENT)}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	program, err := binary.Append(nil, binary.LittleEndian, header)
	check(t, err)
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "program"), program, 0o755))
	check(t, os.WriteFile(filepath.Join(dir, "certs"), []byte("certificates"), 0o644))
	t.Setenv("SSL_CERT_FILE", filepath.Join(dir, "certs"))
	return filepath.Join(dir, "program")
}

func TestLayoutIsValidAndReproducible(t *testing.T) {
	program, dir := inputs(t), filepath.Join(t.TempDir(), "image")
	var manifests [2][]byte
	for i := range manifests {
		check(t, run(program, dir))
		index, err := layout.ImageIndexFromPath(dir)
		check(t, err)
		check(t, validate.Index(index))
		manifests[i], err = index.RawManifest()
		check(t, err)
	}
	if !bytes.Equal(manifests[0], manifests[1]) {
		t.Errorf("two builds differ:\n%s\n%s", manifests[0], manifests[1])
	}
}

func TestRefusals(t *testing.T) {
	program := inputs(t)
	if err := run(program, filepath.Dir(program)); !strings.Contains(fmt.Sprint(err), "not an OCI layout") {
		t.Errorf("writing over other files gave %v", err)
	}
	if err := run(os.Getenv("SSL_CERT_FILE"), t.TempDir()); !strings.Contains(fmt.Sprint(err), "not a Linux program") {
		t.Errorf("a text file gave %v", err)
	}
}
