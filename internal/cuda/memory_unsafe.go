package cuda

import "unsafe"

func (e *entry) Alloc(nbytes uint64) (Ptr, error) { return create[Ptr](e, cuMemAlloc, uintptr(nbytes)) }

func (e *entry) Free(p Ptr) error { return e.call(cuMemFree, uintptr(p)) }

func (e *entry) AllocPooled(s Stream, nbytes uint64) (Ptr, error) {
	return create[Ptr](e, cuMemAllocAsync, uintptr(nbytes), uintptr(s))
}

func (e *entry) FreePooled(s Stream, p Ptr) error {
	return e.call(cuMemFreeAsync, uintptr(p), uintptr(s))
}

func (e *entry) MemoryInfo() (free, total uint64, err error) {
	err = e.call(cuMemGetInfo, e.outAddr(0), e.outAddr(1))
	return e.out[0], e.out[1], err
}

// Flags of cuMemHostRegister.
const (
	hostPortable  = 1
	hostDeviceMap = 2
)

func (e *entry) RegisterHost(mem []byte) error {
	return e.callPinned(cuMemHostRegister, uintptr(unsafe.Pointer(unsafe.SliceData(mem))), uintptr(len(mem)), hostPortable|hostDeviceMap)
}

func (e *entry) UnregisterHost(mem []byte) error {
	return e.callPinned(cuMemHostUnregister, uintptr(unsafe.Pointer(unsafe.SliceData(mem))))
}

func (e *entry) HostAddress(p unsafe.Pointer) (Ptr, error) {
	return create[Ptr](e, cuMemHostGetDevicePointer, uintptr(p), 0)
}

func (e *entry) Upload(s Stream, dst Ptr, src []byte) error {
	return e.blockingCopy(s, src, func() error {
		return e.call(cuMemcpyHtoDAsync, uintptr(dst), uintptr(unsafe.Pointer(&src[0])), uintptr(len(src)), uintptr(s))
	})
}

func (e *entry) Download(s Stream, dst []byte, src Ptr) error {
	return e.blockingCopy(s, dst, func() error {
		return e.call(cuMemcpyDtoHAsync, uintptr(unsafe.Pointer(&dst[0])), uintptr(src), uintptr(len(dst)), uintptr(s))
	})
}

// blockingCopy drains the stream first: a copy of pageable memory would otherwise wait inside the
// driver, tying up staging buffers that other threads need. It drains it again afterwards, because
// a copy of pinned memory returns at once.
func (e *entry) blockingCopy(s Stream, onHost []byte, queue func() error) error {
	if err := e.SyncStream(s); err != nil || len(onHost) == 0 {
		return err
	}
	e.copied = onHost
	defer func() { e.copied = nil }()
	if err := queue(); err != nil {
		return err
	}
	return e.SyncStream(s)
}

func (e *entry) Copy(s Stream, dst, src Ptr, nbytes uint64) error {
	if nbytes == 0 {
		return nil
	}
	return e.call(cuMemcpyAsync, uintptr(dst), uintptr(src), uintptr(nbytes), uintptr(s))
}

func (e *entry) Fill(s Stream, dst Ptr, value byte, nbytes uint64) error {
	if nbytes == 0 {
		return nil
	}
	return e.call(cuMemsetD8Async, uintptr(dst), uintptr(value), uintptr(nbytes), uintptr(s))
}
