package firecracker

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	sdk "github.com/firecracker-microvm/firecracker-go-sdk"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/sirupsen/logrus"

	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/runner/vm/internal/vmm"
)

// startGuest describes the machine to the monitor behind a socket, and starts it.
func startGuest(ctx context.Context, socket string, spec vm.Spec) error {
	api := newAPI(ctx, socket)
	defer api.close()

	// All that the SDK would log, it also returns.
	silent := logrus.NewEntry(&logrus.Logger{Out: io.Discard, Level: logrus.PanicLevel})
	m, err := sdk.NewMachine(ctx, hardware(spec), sdk.WithLogger(silent), sdk.WithClient(api.client(silent)))
	if err != nil {
		return fmt.Errorf("describe the machine: %w", err)
	}
	// The SDK's usual list would also start the monitor, tie its life to ctx, and
	// shuffle the kernel's arguments.
	m.Handlers = sdk.Handlers{FcInit: sdk.HandlerList{}.Append(
		sdk.Handler{Name: "rekindle.AwaitSocket", Fn: api.awaitSocket},
		sdk.CreateMachineHandler,
		sdk.CreateBootSourceHandler,
		sdk.AttachDrivesHandler,
		sdk.CreateNetworkInterfacesHandler,
		sdk.AddVsocksHandler,
		sdk.Handler{Name: "rekindle.AddEntropy", Fn: api.addEntropy},
	)}
	return m.Start(ctx)
}

// hardware names every file as the jailed monitor sees it.
func hardware(spec vm.Spec) sdk.Config {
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
		KernelArgs: strings.Join(append(vmm.KernelArgs(), "rekindle.control=vsock", "reboot=k"), " "),

		// In the order of /dev/vda and /dev/vdb.
		Drives: []models.Drive{drive("root", rootFile, true), drive("disk", diskFile, false)},
		NetworkInterfaces: sdk.NetworkInterfaces{{
			StaticConfiguration: &sdk.StaticNetworkConfiguration{HostDevName: tapName, MacAddress: vm.GuestMAC},
		}},
		VsockDevices: []sdk.VsockDevice{{Path: vsockSocket, CID: guestCID}},
	}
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
