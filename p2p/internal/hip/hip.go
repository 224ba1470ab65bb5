// Package hip asks AMD's runtime which GPUs it sees, without cgo. It moves no data.
package hip

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/pci"
)

// A Device is a visible GPU.
type Device struct {
	Name string
	UUID [16]byte // the characters that follow "GPU-" in ROCm's tools
	PCI  pci.Address
}

// ErrAbsent reports that there is no runtime to ask.
var ErrAbsent = errors.New("libamdhip64.so was not found")

var names = []string{"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"}

const (
	rtldNoLoad  = 4
	errNoDevice = 100 // hipErrorNoDevice
)

// open returns 0 if no name leads to a library. One that it finds stays loaded.
func open(flags int) uintptr {
	for _, name := range names {
		if library, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL|flags); err == nil {
			return library
		}
	}
	return 0
}

// Loaded reports whether the process has the runtime already, as it has under PyTorch for ROCm.
func Loaded() bool { return open(rtldNoLoad) != 0 }

// Devices lists the GPUs by their ordinals. It asks the runtime that is loaded, since another copy
// might number them differently, or else the one that the linker finds.
func Devices() ([]Device, error) {
	library := open(rtldNoLoad)
	if library == 0 {
		library = open(0)
	}
	if library == 0 {
		return nil, ErrAbsent
	}
	var r runtime
	if err := r.bind(library); err != nil {
		return nil, err
	}
	var count int32
	if status := r.count(&count); status != errNoDevice && status != 0 {
		return nil, r.check("hipGetDeviceCount", status)
	}
	var devices []Device
	for ordinal := range count {
		d, err := r.describe(ordinal)
		if err != nil {
			return nil, fmt.Errorf("GPU %d: %w", ordinal, err)
		}
		devices = append(devices, d)
	}
	return devices, nil
}

type runtime struct {
	explain func(status int32) string
	count   func(count *int32) int32
	get     func(device *int32, ordinal int32) int32
	name    func(name *byte, room, device int32) int32
	uuid    func(uuid *[16]byte, device int32) int32
	busID   func(address *byte, room, ordinal int32) int32
}

func (r *runtime) bind(library uintptr) error {
	for name, function := range map[string]any{
		"hipGetErrorString": &r.explain, "hipGetDeviceCount": &r.count, "hipDeviceGet": &r.get,
		"hipDeviceGetName": &r.name, "hipDeviceGetUuid": &r.uuid, "hipDeviceGetPCIBusId": &r.busID,
	} {
		address, err := purego.Dlsym(library, name)
		if err != nil {
			return fmt.Errorf("the runtime is too old to have %s", name)
		}
		purego.RegisterFunc(function, address)
	}
	return nil
}

func (r *runtime) check(call string, status int32) error {
	if status == 0 {
		return nil
	}
	return fmt.Errorf("%s: %s (%d)", call, r.explain(status), status)
}

func (r *runtime) describe(ordinal int32) (d Device, err error) {
	var handle int32
	var name, address [256]byte
	err = cmp.Or(
		r.check("hipDeviceGet", r.get(&handle, ordinal)),
		r.check("hipDeviceGetName", r.name(&name[0], int32(len(name)), handle)),
		r.check("hipDeviceGetUuid", r.uuid(&d.UUID, handle)),
		r.check("hipDeviceGetPCIBusId", r.busID(&address[0], int32(len(address)), ordinal)),
	)
	if err != nil {
		return d, err
	}
	d.Name = unix.ByteSliceToString(name[:])
	d.PCI, err = pci.Parse(unix.ByteSliceToString(address[:]))
	return d, err
}
