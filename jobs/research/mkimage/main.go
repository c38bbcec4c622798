// Command mkimage writes the research workload as an OCI layout:
//
//	mkimage BINARY OUTDIR
//
// The image holds the program and this host's CA certificates. The same two
// always give the same digest.
package main

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("mkimage: ")
	if len(os.Args) != 3 {
		log.Fatal("usage: mkimage BINARY OUTDIR")
	}
	if err := run(os.Args[1], filepath.Clean(os.Args[2])); err != nil {
		log.Fatal(err)
	}
}

func run(binary, dir string) error {
	program, err := os.ReadFile(binary)
	if err != nil {
		return err
	}
	certs, err := hostCertificates()
	if err != nil {
		return err
	}
	img, err := build(program, certs)
	if err != nil {
		return fmt.Errorf("build an image of %s: %w", binary, err)
	}
	if err := write(img, dir); err != nil {
		return fmt.Errorf("write %s: %w", dir, err)
	}
	return nil
}

// write replaces the layout in dir, and shows no half-written one.
func write(img v1.Image, dir string) (err error) {
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		if _, err := os.Stat(filepath.Join(dir, "oci-layout")); err != nil {
			return errors.New("it holds files that are not an OCI layout; name another folder")
		}
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(filepath.Dir(dir), ".mkimage-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(draft)) }()
	path, err := layout.Write(draft, empty.Index)
	if err != nil {
		return err
	}
	if err := path.AppendImage(img); err != nil {
		return err
	}
	if err := filepath.WalkDir(draft, share); err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return os.Rename(draft, dir)
}

// share lets every user read a file that was created as a private temporary one.
func share(path string, entry fs.DirEntry, err error) error {
	if err != nil {
		return err
	}
	if entry.IsDir() {
		return os.Chmod(path, 0o755)
	}
	return os.Chmod(path, 0o644)
}
