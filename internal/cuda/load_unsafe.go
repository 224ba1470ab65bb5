package cuda

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/pci"
)

// Load opens and initialises the NVIDIA driver, once per process. It creates no context.
// Its error is a *fault.DeviceError.
func Load() (Driver, error) { return loadOnce() }

var loadOnce = sync.OnceValues(func() (Driver, error) {
	runtime.LockOSThread() // dlerror belongs to the thread
	defer runtime.UnlockOSThread()
	library, err := purego.Dlopen("libcuda.so.1", purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, noDriver(err)
	}
	version, err := bind(library)
	if err != nil {
		return nil, err
	}
	if err := cuInit.call(0); err != nil {
		return nil, explainStart(err)
	}
	devices, err := listDevices()
	if err != nil {
		return nil, explainStart(err)
	}
	if len(devices) == 0 {
		return nil, noDevice()
	}
	return &driver{version: version, devices: devices}, nil
})

// bound is set once every symbol is resolved.
var bound atomic.Bool

// bind checks the version first, so that an old driver is reported as old and not as broken.
func bind(library uintptr) (int, error) {
	if err := cuDriverGetVersion.resolve(library); err != nil {
		return 0, noDriver(err)
	}
	var version int32
	if err := cuDriverGetVersion.call(uintptr(unsafe.Pointer(&version))); err != nil {
		return 0, explainStart(err)
	}
	if err := checkVersion(int(version)); err != nil {
		return 0, err
	}
	for _, s := range symbols {
		if err := s.resolve(library); err != nil {
			return 0, noDriver(err)
		}
	}
	bound.Store(true)
	return int(version), nil
}

// askDriver returns the driver's words for e, or nothing if it has none.
func askDriver(e Error) (name, text string) {
	if !bound.Load() {
		return "", ""
	}
	var cName, cText *byte
	if cuGetErrorName.call(uintptr(e), uintptr(unsafe.Pointer(&cName))) != nil ||
		cuGetErrorString.call(uintptr(e), uintptr(unsafe.Pointer(&cText))) != nil {
		return "", ""
	}
	return unix.BytePtrToString(cName), unix.BytePtrToString(cText)
}

// A device is a visible GPU.
type device struct {
	info   DeviceInfo
	handle int32 // CUdevice

	mu      sync.Mutex
	primary *context // nil until first asked for
}

func listDevices() ([]*device, error) {
	var count int32
	if err := cuDeviceGetCount.call(uintptr(unsafe.Pointer(&count))); err != nil {
		return nil, err
	}
	devices := make([]*device, count)
	for ordinal := range devices {
		var err error
		if devices[ordinal], err = describeDevice(ordinal); err != nil {
			return nil, err
		}
	}
	return devices, nil
}

// Values of CUdevice_attribute.
const (
	deviceProcessors = 16
	devicePCIBus     = 33
	devicePCISlot    = 34
	deviceMemoryKHz  = 36
	deviceBusBits    = 37
	devicePCIDomain  = 50
	deviceMajor      = 75
	deviceMinor      = 76
)

func describeDevice(ordinal int) (*device, error) {
	d := &device{info: DeviceInfo{Ordinal: ordinal}}
	if err := cuDeviceGet.call(uintptr(unsafe.Pointer(&d.handle)), uintptr(ordinal)); err != nil {
		return nil, err
	}
	handle := uintptr(d.handle)
	var name [256]byte
	err := errors.Join(
		cuDeviceGetName.call(uintptr(unsafe.Pointer(&name)), uintptr(len(name)), handle),
		cuDeviceGetUUID.call(uintptr(unsafe.Pointer(&d.info.UUID)), handle),
		cuDeviceTotalMem.call(uintptr(unsafe.Pointer(&d.info.Memory)), handle),
	)
	attribute := func(which uintptr) int {
		var value int32
		err = errors.Join(err, cuDeviceGetAttribute.call(uintptr(unsafe.Pointer(&value)), which, handle))
		return int(value)
	}
	d.info.Name = unix.ByteSliceToString(name[:])
	d.info.PCI = pciAddress(attribute(devicePCIDomain), attribute(devicePCIBus), attribute(devicePCISlot))
	d.info.Major, d.info.Minor = attribute(deviceMajor), attribute(deviceMinor)
	d.info.Processors = attribute(deviceProcessors)
	d.info.Bandwidth = 2e3 * float64(attribute(deviceMemoryKHz)) * float64(attribute(deviceBusBits)) / 8
	return d, err
}

func pciAddress(domain, bus, slot int) string {
	return pci.Address{Domain: uint32(domain), Bus: uint8(bus), Device: uint8(slot)}.String()
}
