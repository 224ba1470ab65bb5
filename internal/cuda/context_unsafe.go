package cuda

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"unsafe"
)

// driver is the Driver that libcuda provides.
type driver struct {
	version int
	devices []*device
	ranges  sync.Map // Ptr to *virtualRange, for FreeVirtual
}

func (d *driver) Version() int { return d.version }

func (d *driver) Devices() []DeviceInfo {
	infos := make([]DeviceInfo, len(d.devices))
	for i, dev := range d.devices {
		infos[i] = dev.info
	}
	return infos
}

func (d *driver) usable(ordinal int) (*device, error) {
	if err := checkOrdinal(ordinal, len(d.devices)); err != nil {
		return nil, err
	}
	return d.devices[ordinal], d.devices[ordinal].info.Check()
}

func (d *driver) Primary(ordinal int) (Context, error) {
	dev, err := d.usable(ordinal)
	if err != nil {
		return nil, err
	}
	dev.mu.Lock()
	defer dev.mu.Unlock()
	if dev.primary == nil {
		c := &context{driver: d, device: dev, primary: true}
		if err := cuDevicePrimaryCtxRetain.call(uintptr(unsafe.Pointer(&c.handle)), uintptr(dev.handle)); err != nil {
			return nil, err
		}
		dev.primary = c
	}
	return dev.primary, nil
}

func (d *driver) NewContext(ordinal int) (Context, error) {
	dev, err := d.usable(ordinal)
	if err != nil {
		return nil, err
	}
	// The new context starts out current, and must be popped from the same thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	c := &context{driver: d, device: dev}
	if err := cuCtxCreate.call(uintptr(unsafe.Pointer(&c.handle)), 0, uintptr(dev.handle)); err != nil {
		return nil, err
	}
	var popped uintptr
	if err := cuCtxPopCurrent.call(uintptr(unsafe.Pointer(&popped))); err != nil {
		return nil, errors.Join(err, c.Destroy())
	}
	return c, nil
}

func (d *driver) CanAccessPeer(ordinal, peer int) bool {
	if checkOrdinal(ordinal, len(d.devices)) != nil || checkOrdinal(peer, len(d.devices)) != nil {
		return false
	}
	if ordinal == peer {
		return true
	}
	var can int32
	err := cuDeviceCanAccessPeer.call(uintptr(unsafe.Pointer(&can)), uintptr(d.devices[ordinal].handle), uintptr(d.devices[peer].handle))
	return err == nil && can != 0
}

func (d *driver) CurrentDevice() (int, error) {
	var handle int32
	if err := cuCtxGetDevice.call(uintptr(unsafe.Pointer(&handle))); err != nil {
		if errors.Is(err, ErrInvalidContext) {
			return 0, nil
		}
		return 0, err
	}
	return slices.IndexFunc(d.devices, func(dev *device) bool { return dev.handle == handle }), nil
}

type context struct {
	driver  *driver
	device  *device
	handle  uintptr // CUcontext
	primary bool
}

func (c *context) Device() DeviceInfo { return c.device.info }

func (c *context) Destroy() error {
	if c.primary {
		return errors.New("cuda: a primary context is shared with the CUDA runtime and cannot be destroyed")
	}
	return cuCtxDestroy.call(c.handle)
}
