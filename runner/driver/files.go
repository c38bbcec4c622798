package driver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Guest names the files that every machine boots from.
type Guest struct {
	// Kernel is an uncompressed ELF kernel.
	Kernel string
	// Initramfs holds the init, the in-guest helper and the kernel's modules.
	Initramfs string
}

// DataDir returns the folder of Rekindle's read-only data: $REKINDLE_DATA_DIR,
// or else ../share/rekindle from the executable's folder.
func DataDir() (string, error) {
	if dir := os.Getenv("REKINDLE_DATA_DIR"); dir != "" {
		return filepath.Abs(dir)
	}
	exe, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("find the data folder: %w; set REKINDLE_DATA_DIR", err)
	}
	return filepath.Join(filepath.Dir(exe), "..", "share", "rekindle"), nil
}

// FindGuest returns the guest files in DataDir.
func FindGuest() (Guest, error) {
	dir, err := DataDir()
	if err != nil {
		return Guest{}, err
	}
	return GuestIn(dir)
}

// GuestIn returns the guest files in dir, once it has seen that they can be read.
func GuestIn(dir string) (Guest, error) {
	guest := Guest{Kernel: filepath.Join(dir, "vmlinux"), Initramfs: filepath.Join(dir, "initramfs")}
	for _, path := range []string{guest.Kernel, guest.Initramfs} {
		f, err := os.Open(path)
		if err == nil {
			err = f.Close()
		}
		if err != nil {
			return Guest{}, fmt.Errorf("find the guest's files: %w; run `make guest` or `make install`, or set REKINDLE_DATA_DIR to their folder", err)
		}
	}
	return guest, nil
}

// FindProgram looks for a program on PATH, and then where Debian keeps those
// that it leaves off the PATH of users other than root.
func FindProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil {
		return filepath.Abs(path)
	}
	for _, dir := range []string{"/usr/sbin", "/sbin"} {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", err
}
