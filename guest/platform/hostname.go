package platform

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// hostname is the name that a guest was last given. A template has none.
type hostname string

// set names a new guest, or renames a fork. Other lines that were added to the hosts file stay.
func (h *hostname) set(name string) error {
	old := string(*h)
	if name == old {
		return nil
	}
	*h = hostname(name)
	if err := errors.Join(forgetName(old), appendTo("/etc/hosts", hostsLine(name)), appendTo("/etc/hostname", name+"\n")); err != nil {
		log.Printf("write the host name: %v", err) // what a program has done to those files must not fail the fork
	}
	if err := unix.Sethostname([]byte(name)); err != nil {
		return fmt.Errorf("set host name %q: %w", name, err)
	}
	return nil
}

func forgetName(name string) error {
	if name == "" {
		return nil
	}
	hosts, err := os.ReadFile("/etc/hosts")
	if err != nil {
		return err
	}
	hosts = bytes.Replace(hosts, []byte(hostsLine(name)), nil, 1)
	return errors.Join(os.WriteFile("/etc/hosts", hosts, 0o644), os.WriteFile("/etc/hostname", nil, 0o644))
}

var ownAddress = proto.GuestPrefix.Addr().String()

func hostsLine(name string) string { return ownAddress + "\t" + name + "\n" }

func appendTo(file, text string) error { return write(file, unix.O_APPEND, text) }
