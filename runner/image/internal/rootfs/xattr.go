package rootfs

import (
	"archive/tar"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const paxXattr = "SCHILY.xattr."

// xattrsOf returns the PAX records of the extended attributes that belong on
// the disk, as ext4 stores them, and roughly the memory that they take.
func xattrsOf(hdr *tar.Header) (records map[string]string, size int, err error) {
	for key, value := range hdr.PAXRecords {
		name, ok := strings.CutPrefix(key, paxXattr)
		switch {
		case !ok:
			continue
		case len(name) > maxName:
			return nil, 0, fmt.Errorf("an extended attribute's name is longer than %d bytes", maxName)
		case name == "system.posix_acl_access", name == "system.posix_acl_default":
			if value, err = diskACL([]byte(value)); err != nil {
				return nil, 0, fmt.Errorf("attribute %s: %w", name, err)
			}
		case !keepsXattr(name):
			continue
		}
		if records == nil {
			records = map[string]string{}
		}
		records[strings.Clone(key)] = strings.Clone(value)
		size += entryCost + len(key) + len(value)
	}
	return records, size, nil
}

// keepsXattr leaves out other systems' namespaces, the builder's SELinux
// labels, and marks that the guest's overlay would take for its own.
func keepsXattr(name string) bool {
	if name == "security.selinux" || strings.HasPrefix(name, "trusted.overlay.") {
		return false
	}
	namespace, rest, _ := strings.Cut(name, ".")
	return rest != "" && slices.Contains([]string{"user", "trusted", "security"}, namespace)
}

// diskACL converts an access control list from the form that getxattr returns
// to ext4's own. tar2ext4 stores values as they come, and the kernel denies all
// access to a file whose list it cannot parse.
func diskACL(acl []byte) (string, error) {
	const (
		userVersion, diskVersion = 2, 1
		namedUser, namedGroup    = 0x02, 0x08
		headerSize, entrySize    = 4, 8
		shortEntrySize           = 4 // tag and permissions, without an id
	)
	if len(acl)%entrySize != headerSize || binary.LittleEndian.Uint32(acl) != userVersion {
		return "", errors.New("malformed access control list")
	}
	out := binary.LittleEndian.AppendUint32(nil, diskVersion)
	for e := range slices.Chunk(acl[headerSize:], entrySize) {
		if tag := binary.LittleEndian.Uint16(e); tag != namedUser && tag != namedGroup {
			e = e[:shortEntrySize]
		}
		out = append(out, e...)
	}
	return string(out), nil
}
