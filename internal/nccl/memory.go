package nccl

import (
	"context"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/capi"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
)

func checkSize(op string, nbytes uint64) error {
	if nbytes > capi.MaxCount {
		return capi.Refuse(op, "check how the size is computed", "no buffer can have %d bytes", int64(nbytes))
	}
	return nil
}

// Alloc is ncclMemAlloc.
func (l *Library) Alloc(nbytes uint64) (uintptr, error) {
	const granule = 2 << 20 // as NCCL rounds; the driver aligns such allocations for a window
	if err := checkSize("ncclMemAlloc", nbytes); err != nil || nbytes == 0 {
		return 0, err
	}
	device, err := l.currentDevice()
	if err != nil {
		return 0, err
	}
	b, err := device.Alloc(dtype.Uint8, int(nbytes+granule-1)/granule*granule)
	if err == nil {
		l.allocations.Store(uintptr(b.Addr), b)
	}
	return uintptr(b.Addr), err
}

// Free is ncclMemFree.
func (l *Library) Free(addr uintptr) error {
	found, ok := l.allocations.LoadAndDelete(addr)
	switch {
	case ok:
		b := found.(call.Buffer)
		return b.Device.(*gpu.Device).Free(b)
	case addr == 0:
		return nil
	}
	return capi.Refuse("ncclMemFree", "free each allocation once, with the library that made it", "%#x is not from ncclMemAlloc", addr)
}

type registration struct {
	comm    *comm
	release func()
}

// Register is ncclCommRegister.
func (l *Library) Register(handle, addr uintptr, nbytes uint64) (uintptr, error) {
	const op = "ncclCommRegister"
	c, err := l.ready(op, handle)
	if err == nil {
		err = checkSize(op, nbytes)
	}
	if err != nil {
		return 0, err
	}
	// It is a hint, which PyTorch's allocator gives to every communicator: one that has failed ignores it.
	inner := c.core.Load()
	release, err := inner.Register(context.Background(), c.buffer(addr, int(nbytes), dtype.Uint8))
	if err != nil && inner.Err() == nil {
		return 0, err
	}
	return l.registrations.Add(&registration{c, release}), nil
}

// Deregister is ncclCommDeregister.
func (l *Library) Deregister(handle, registered uintptr) error {
	const op = "ncclCommDeregister"
	c, err := l.find(op, handle)
	if err != nil || registered == 0 {
		return err
	}
	r := l.registrations.Get(registered)
	if r == nil || r.comm != c {
		return misused(op, "deregister each handle once", "%#x is no registration of this communicator", registered)
	}
	if l.registrations.Take(registered); r.release != nil {
		r.release()
	}
	return nil
}
