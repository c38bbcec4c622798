package firecracker_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/firecracker"
	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
)

func TestJailerArguments(t *testing.T) {
	r := newRig(t, fault{})
	start(t, r.driver, r.spec())

	got := r.journal()[0].Args
	id, uid := got[1], got[5]
	// Nothing here turns seccomp off, or replaces its policy.
	want := []string{
		"--id", id, "--exec-file", r.path("firecracker"), "--uid", uid, "--gid", uid,
		"--chroot-base-dir", filepath.Join(r.config().Dir, id),
		"--", "--api-sock", "api.sock", "--level", "Warn",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("arguments (-want +got):\n%s", diff)
	}
	if n, err := strconv.Atoi(uid); err != nil || n <= 65535 {
		t.Errorf("user id %s may be a real user's", uid)
	}
}

func TestRequests(t *testing.T) {
	r := newRig(t, fault{})
	start(t, r.driver, r.spec())

	const drive = `{"cache_type":"Unsafe","drive_id":%q,"is_read_only":%t,"is_root_device":false,"path_on_host":%q}`
	kernelArgs := strings.Join(vmm.KernelArgs(vmm.ReportingOrder), " ") + " rekindle.control=vsock reboot=k"
	want := []entry{
		{Request: "PUT /machine-config", Body: fmt.Sprintf(`{"mem_size_mib":%d,"vcpu_count":2}`, r.spec().RAM()>>20)},
		{Request: "GET /machine-config"},
		{Request: "PUT /boot-source", Body: fmt.Sprintf(`{"boot_args":%q,"initrd_path":"initramfs","kernel_image_path":"vmlinux"}`, kernelArgs)},
		{Request: "PUT /drives/root", Body: fmt.Sprintf(drive, "root", true, "root.ext4")},
		{Request: "PUT /drives/disk", Body: fmt.Sprintf(drive, "disk", false, "disk.ext4")},
		{Request: "PUT /network-interfaces/1", Body: `{"guest_mac":"02:00:00:00:00:02","host_dev_name":"tap0","iface_id":"1"}`},
		{Request: "PUT /vsock", Body: `{"guest_cid":3,"uds_path":"vsock.sock"}`},
		{Request: "PUT /entropy", Body: `{}`},
		{Request: "PUT /balloon", Body: `{"amount_mib":0,"deflate_on_oom":false,"free_page_reporting":true}`},
		{Request: "PUT /actions", Body: `{"action_type":"InstanceStart"}`},
	}
	if diff := cmp.Diff(want, r.journal()[1:]); diff != "" {
		t.Errorf("requests (-want +got):\n%s", diff)
	}
}

func TestControlLosesNoEarlyBytes(t *testing.T) {
	r := newRig(t, fault{})
	control := start(t, r.driver, r.spec()).Control()

	if _, err := io.WriteString(control, ", second"); err != nil {
		t.Fatal(err)
	}
	const want = "first, second"
	got := make([]byte, len(want))
	if _, err := io.ReadFull(control, got); err != nil || string(got) != want {
		t.Errorf("read %q, %v; want %q", got, err, want)
	}
}

func frameOf(size int) []byte {
	frame := bytes.Repeat([]byte{byte(size)}, size)
	copy(frame, "\x02\x00\x00\x00\x00\x02\x02\x00\x00\x00\x00\x01\x88\xb5")
	return frame
}

func TestLink(t *testing.T) {
	r := newRig(t, fault{})
	m := start(t, r.driver, r.spec())

	buf := make([]byte, driver.MaxFrame)
	for _, size := range []int{42, 1514, 32014, 65535} {
		if err := m.Link().WriteFrame(frameOf(size)); err != nil {
			t.Fatal(err)
		}
		if n, err := m.Link().ReadFrame(buf); err != nil || !bytes.Equal(buf[:n], frameOf(size)) {
			t.Fatalf("a frame of %d bytes came back as %d: %v", size, n, err)
		}
	}

	blocked := make(chan error)
	go func() {
		_, err := m.Link().ReadFrame(buf)
		blocked <- err
	}()
	if err := m.Destroy(); err != nil {
		t.Error(err)
	}
	if <-blocked == nil || m.Link().WriteFrame(frameOf(60)) == nil {
		t.Error("the link outlived its machine")
	}
}

func TestPausedGuestDoesNotBlockTheLink(t *testing.T) {
	r := newRig(t, fault{})
	m := start(t, r.driver, r.spec())
	if err := m.Pause(); err != nil {
		t.Fatal(err)
	}
	for i := range 2000 {
		if err := m.Link().WriteFrame(frameOf(1514)); err != nil {
			t.Fatalf("frame %d: %v", i, err)
		}
	}
}

func TestJailsAreApart(t *testing.T) {
	r := newRig(t, fault{})
	first, second := start(t, r.driver, r.spec()), start(t, r.driver, r.spec())
	checkApart(t, os.Getpid(), pidOf(first), pidOf(second))

	if mounts := must(os.ReadFile("/proc/self/mountinfo")); bytes.Contains(mounts, []byte(r.dir)) {
		t.Errorf("a jail is mounted on the host:\n%s", mounts)
	}
	for _, name := range []string{"vmlinux", "initramfs", "root.ext4"} {
		path := fmt.Sprintf("/proc/%d/root/%s", pidOf(first), name)
		if err := os.WriteFile(path, nil, 0); !errors.Is(err, syscall.EROFS) {
			t.Errorf("write to the jail's %s: got %v, want a read-only file system", name, err)
		}
	}
}

func TestNewNamesTheMissingProgram(t *testing.T) {
	for present, missing := range map[string]string{"firecracker": "jailer", "jailer": "firecracker"} {
		if _, err := os.Stat("/usr/sbin/" + missing); err == nil {
			t.Skipf("%s is installed where it is always found", missing)
		}
		dir := t.TempDir()
		writeFile(t, filepath.Join(dir, present), "")
		t.Setenv("PATH", dir)
		if _, err := firecracker.New(firecracker.Config{Dir: dir}); err == nil || !strings.Contains(err.Error(), strconv.Quote(missing)) {
			t.Errorf("without %s: got %v", missing, err)
		}
	}
}
