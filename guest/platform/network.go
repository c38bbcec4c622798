package platform

import (
	"errors"
	"fmt"
	"net"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// configureNetwork uses the old ioctls: for one address and one route, a
// netlink library would be dead weight in every VM.
func configureNetwork() (err error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unix.Close(fd)) }()

	inet4 := func(address []byte) func(*unix.Ifreq) error {
		return func(r *unix.Ifreq) error { return r.SetInet4Addr(address) }
	}
	mtu := func(r *unix.Ifreq) error { r.SetUint32(proto.MTU); return nil }
	up := func(r *unix.Ifreq) error { r.SetUint16(unix.IFF_UP); return nil }
	for _, step := range []struct {
		device  string
		request uint
		fill    func(*unix.Ifreq) error
	}{
		{"lo", unix.SIOCSIFFLAGS, up},
		{"eth0", unix.SIOCSIFMTU, mtu},
		{"eth0", unix.SIOCSIFADDR, inet4(proto.GuestPrefix.Addr().AsSlice())},
		{"eth0", unix.SIOCSIFNETMASK, inet4(net.CIDRMask(proto.GuestPrefix.Bits(), 32))},
		{"eth0", unix.SIOCSIFFLAGS, up},
	} {
		request, err := unix.NewIfreq(step.device)
		if err != nil {
			return err
		}
		if err := errors.Join(step.fill(request), unix.IoctlIfreq(fd, step.request, request)); err != nil {
			return fmt.Errorf("%s: ioctl %#x: %w", step.device, step.request, err)
		}
	}
	return addDefaultRoute(fd, proto.Gateway.As4())
}

// route is the kernel's struct rtentry.
type route struct {
	_                          uintptr
	destination, gateway, mask unix.RawSockaddrInet4
	flags                      uint16
	_                          [8]uintptr
}

func addDefaultRoute(fd int, gateway [4]byte) error {
	anywhere := unix.RawSockaddrInet4{Family: unix.AF_INET}
	entry := route{
		destination: anywhere,
		mask:        anywhere,
		gateway:     unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: gateway},
		flags:       unix.RTF_UP | unix.RTF_GATEWAY,
	}
	if err := ioctl(fd, unix.SIOCADDRT, unsafe.Pointer(&entry)); err != nil {
		return fmt.Errorf("add the default route: %w", err)
	}
	return nil
}
