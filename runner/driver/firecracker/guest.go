package firecracker

import (
	"context"
	"fmt"
	"io"
	"math/bits"
	"net/http"
	"os"
	"strings"

	sdk "github.com/firecracker-microvm/firecracker-go-sdk"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/sirupsen/logrus"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
)

// balloon is never inflated. The guest reports its free pages through it.
var balloon = object{"amount_mib": 0, "deflate_on_oom": false, "free_page_reporting": true}

// startGuest describes the machine to the monitor, and starts it.
func (a *api) startGuest(config sdk.Config) error {
	// All that the SDK would log, it also returns.
	silent := logrus.NewEntry(&logrus.Logger{Out: io.Discard, Level: logrus.PanicLevel})
	m, err := sdk.NewMachine(a.ctx, config, sdk.WithLogger(silent), sdk.WithClient(a.client(silent)))
	if err != nil {
		return fmt.Errorf("describe the machine: %w", err)
	}
	// The SDK's usual list would also start the monitor, tie its life to ctx, and
	// shuffle the kernel's arguments.
	m.Handlers = sdk.Handlers{FcInit: sdk.HandlerList{}.Append(
		sdk.CreateMachineHandler,
		sdk.CreateBootSourceHandler,
		sdk.AttachDrivesHandler,
		sdk.CreateNetworkInterfacesHandler,
		sdk.AddVsocksHandler,
		a.addDevice("/entropy", object{}),
		a.addDevice("/balloon", balloon),
	)}
	return m.Start(a.ctx)
}

func (a *api) addDevice(path string, settings object) sdk.Handler {
	return sdk.Handler{Name: path, Fn: func(context.Context, *sdk.Machine) error { return a.send(http.MethodPut, path, settings) }}
}

// hardware names every file as the jailed monitor sees it.
func hardware(spec driver.Spec) sdk.Config {
	return sdk.Config{
		// Unset, these two mean no seccomp, and the runner's signals for every monitor.
		Seccomp:        sdk.SeccompConfig{Enabled: true},
		ForwardSignals: []os.Signal{},

		MachineCfg: models.MachineConfiguration{
			VcpuCount:  new(int64(spec.VCPUs)),
			MemSizeMib: new(spec.RAM() >> 20),
		},
		KernelImagePath: kernelFile,
		InitrdPath:      initramfsFile,
		// Firecracker ends when the guest resets through the keyboard controller.
		KernelArgs: strings.Join(append(vmm.KernelArgs(reportingOrder(spec.RAM())), "rekindle.control=vsock", "reboot=k"), " "),

		// In the order of /dev/vda and /dev/vdb.
		Drives: []models.Drive{drive("root", rootFile, true), drive("disk", diskFile, false)},
		NetworkInterfaces: sdk.NetworkInterfaces{{
			StaticConfiguration: &sdk.StaticNetworkConfiguration{HostDevName: tapName, MacAddress: driver.GuestMAC},
		}},
		VsockDevices: []sdk.VsockDevice{{Path: vsockSocket, CID: guestCID}},
	}
}

// reportingOrder keeps a guest from using up its monitor's mappings. In memory that was loaded from a
// file, Firecracker replaces each free run with a mapping of its own, and Linux allows 65,530 by default.
func reportingOrder(ram int64) int {
	const maxRuns, pageSize, largestOrder = 1 << 15, 4096, 10
	return min(max(bits.Len64(uint64(ram-1)/pageSize/maxRuns), vmm.ReportingOrder), largestOrder)
}

// drive is never Firecracker's root device, since the init mounts the disks. It
// ignores flushes, since the writable one dies with the machine.
func drive(id, path string, readOnly bool) models.Drive {
	return models.Drive{
		DriveID:      &id,
		PathOnHost:   &path,
		IsReadOnly:   &readOnly,
		IsRootDevice: new(false),
		CacheType:    new(models.DriveCacheTypeUnsafe),
	}
}
