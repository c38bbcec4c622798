package rootfs

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

func withXattrs(e imagetest.Entry, namesAndValues ...string) imagetest.Entry {
	e.PAXRecords = map[string]string{}
	for i := 0; i < len(namesAndValues); i += 2 {
		e.PAXRecords[paxXattr+namesAndValues[i]] = namesAndValues[i+1]
	}
	return e
}

func TestInodes(t *testing.T) {
	const (
		netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
		acl    = "\x02\x00\x00\x00" + "\x01\x00\x06\x00\xff\xff\xff\xff" + "\x02\x00\x04\x00\xe8\x03\x00\x00" // user::rw-,user:1000:r--
	)
	owned := withMode(0o6751, file("owned", "x"))
	owned.Uid, owned.Gid, owned.ModTime = 3_000_000, 70_000, time.Unix(0x60000000, 0)
	disk := flatten(t, layer{
		withMode(0o750, dir(".")),
		withMode(0o1777, dir("tmp")),
		owned,
		withXattrs(file("ping", "x"), "security.capability", netRaw),
		withXattrs(file("shared", "x"), "system.posix_acl_access", acl),
		{Header: tar.Header{Name: "tty", Typeflag: tar.TypeChar, Devmajor: 5, Devminor: 300}},
		{Header: tar.Header{Name: "sda", Typeflag: tar.TypeBlock, Devmajor: 8, Devminor: 1}},
		{Header: tar.Header{Name: "pipe", Typeflag: tar.TypeFifo}},
	})
	for command, want := range map[string]string{
		"stat /":     `Type: directory +Mode: +0750`,
		"stat tmp":   `Mode: +01777`,
		"stat owned": `(?s)Mode: +06751.*User: +3000000 +Group: +70000.*mtime: 0x60000000`,
		"stat tty":   `(?s)character special.*number: 05:300`,
		"stat sda":   `(?s)block special.*number: 08:01`,
		"stat pipe":  `Type: FIFO`,

		"ea_get -x ping security.capability":          `\(20\) = 01 00 00 02 00 20 00`,
		"ea_get -r -x shared system.posix_acl_access": `\(16\) = 01 00 00 00 01 00 06 00 02 00 04 00 e8 03 00 00`,
	} {
		if got := debugfs(t, disk, command); !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("%s\nwant a match for %s", got, want)
		}
	}
}

func xattrNames(t *testing.T, disk, path string) (names []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(`(?m)^  (\S+) \(`).FindAllStringSubmatch(debugfs(t, disk, "ea_list "+path), -1) {
		names = append(names, match[1])
	}
	return names
}

func TestXattrs(t *testing.T) {
	big := strings.Repeat("v", 200) // too large for the inode itself
	disk := flatten(t,
		layer{
			withXattrs(dir("d"), "user.old", "1"),
			withXattrs(file("many", ""), "user.aaaa", big, "user.b", big, "user.cc", big, "trusted.z", big, "security.a", big),
		},
		layer{withXattrs(dir("d"), "user.new", "1", "trusted.overlay.opaque", "y", "com.apple.provenance", "1", "security.selinux", "x")},
	)
	for path, want := range map[string][]string{
		"d":    {"user.new"},
		"many": {"user.b", "user.cc", "user.aaaa", "trusted.z", "security.a"}, // the order that the kernel searches in
	} {
		if diff := cmp.Diff(want, xattrNames(t, disk, path)); diff != "" {
			t.Errorf("attributes of %s (-want +got):\n%s", path, diff)
		}
	}
}

func TestLargeFolderAndFile(t *testing.T) {
	content := strings.Repeat("0123456789", 100_000)
	entries := layer{file("big", content)}
	for i := range 2000 {
		entries = append(entries, file(fmt.Sprintf("d/file-%d", i), ""))
	}
	disk := flatten(t, entries)
	if got := strings.Count(debugfs(t, disk, "ls -p d"), "/file-"); got != 2000 {
		t.Errorf("the folder has %d files, want 2000", got)
	}
	if !strings.HasSuffix(debugfs(t, disk, "cat big"), "\n"+content) {
		t.Error("the large file differs")
	}
}

func TestWriteStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	tree := New(cancellingScratch{new(memoryScratch), cancel}, 1<<30)
	check(t, tree.Apply(bytes.NewReader(imagetest.Tar(t, file("a", strings.Repeat("x", 2<<20))))))
	if err := tree.WriteExt4(ctx, tempFile(t)); !errors.Is(err, context.Canceled) {
		t.Errorf("WriteExt4 = %v, want it cancelled", err)
	}
}

type cancellingScratch struct {
	Scratch
	cancel func()
}

func (s cancellingScratch) ReadAt(p []byte, offset int64) (int, error) {
	s.cancel()
	return s.Scratch.ReadAt(p, offset)
}
