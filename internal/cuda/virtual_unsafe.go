package cuda

import (
	"errors"
	"fmt"
	"slices"
	"structs"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	allocationPinned = 1 // CU_MEM_ALLOCATION_TYPE_PINNED
	handleDescriptor = 1 // CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
	locationDevice   = 1 // CU_MEM_LOCATION_TYPE_DEVICE
	accessReadWrite  = 3 // CU_MEM_ACCESS_FLAGS_PROT_READWRITE
)

// allocationProp is CUmemAllocationProp.
type allocationProp struct {
	_                 structs.HostLayout
	kind, handleTypes int32
	location, ordinal int32
	_                 [2]uint64
}

// accessDesc is CUmemAccessDesc.
type accessDesc struct {
	_                        structs.HostLayout
	location, ordinal, flags int32
}

// A virtualRange is a reservation of addresses, whose start is covered by mapped pieces.
type virtualRange struct {
	base   Ptr
	nbytes uint64
	mapped []uint64 // the size of each piece
}

func (e *entry) AllocVirtual(pieces int, pieceBytes uint64, shareable bool) (Ptr, error) {
	prop := &allocationProp{kind: allocationPinned, location: locationDevice, ordinal: int32(e.context.device.info.Ordinal)}
	if shareable {
		prop.handleTypes = handleDescriptor
	}
	return e.mapRange(slices.Repeat([]uint64{pieceBytes}, max(pieces, 0)), func(int) (handle uintptr, err error) {
		err = e.callPinned(cuMemCreate, uintptr(unsafe.Pointer(&handle)), uintptr(pieceBytes), uintptr(unsafe.Pointer(prop)), 0)
		return handle, err
	})
}

func (e *entry) MapPieces(pieces []Piece) (Ptr, error) {
	sizes := make([]uint64, len(pieces))
	for i, piece := range pieces {
		sizes[i] = piece.Size
	}
	return e.mapRange(sizes, func(i int) (uintptr, error) {
		return create[uintptr](e, cuMemImportFromShareableHandle, uintptr(pieces[i].FD), handleDescriptor)
	})
}

// mapRange reserves addresses and covers them with the physical pieces that open returns.
func (e *entry) mapRange(sizes []uint64, open func(i int) (handle uintptr, err error)) (Ptr, error) {
	r := new(virtualRange)
	for _, size := range sizes {
		r.nbytes += size
	}
	var err error
	if r.base, err = create[Ptr](e, cuMemAddressReserve, uintptr(r.nbytes), 0, 0, 0); err != nil {
		return 0, err
	}
	if err := e.cover(r, sizes, open); err != nil {
		return 0, errors.Join(err, e.unmapRange(r))
	}
	e.context.driver.ranges.Store(r.base, r)
	return r.base, nil
}

func (e *entry) cover(r *virtualRange, sizes []uint64, open func(i int) (uintptr, error)) error {
	at := r.base
	for i, size := range sizes {
		handle, err := open(i)
		if err != nil {
			return err
		}
		if err = e.call(cuMemMap, uintptr(at), uintptr(size), 0, handle, 0); err == nil {
			r.mapped = append(r.mapped, size)
		}
		// From here the mapping alone keeps the piece alive.
		if err = errors.Join(err, e.call(cuMemRelease, handle)); err != nil {
			return err
		}
		at += Ptr(size)
	}
	access := accessDesc{location: locationDevice, ordinal: int32(e.context.device.info.Ordinal), flags: accessReadWrite}
	return e.callPinned(cuMemSetAccess, uintptr(r.base), uintptr(r.nbytes), uintptr(unsafe.Pointer(&access)), 1)
}

func (e *entry) FreeVirtual(p Ptr) error {
	r, ok := e.context.driver.ranges.LoadAndDelete(p)
	if !ok {
		return fmt.Errorf("cuda: %#x did not come from AllocVirtual or MapPieces: %w", p, ErrInvalidValue)
	}
	// Unlike cuMemFree, cuMemUnmap does not promise to wait for kernels that use the memory.
	if err := e.SyncAll(); err != nil {
		e.context.driver.ranges.Store(p, r)
		return err
	}
	return e.unmapRange(r.(*virtualRange))
}

func (e *entry) unmapRange(r *virtualRange) (err error) {
	at := r.base
	for _, size := range r.mapped {
		err = errors.Join(err, e.call(cuMemUnmap, uintptr(at), uintptr(size)))
		at += Ptr(size)
	}
	return errors.Join(err, e.call(cuMemAddressFree, uintptr(r.base), uintptr(r.nbytes)))
}

func (e *entry) ExportPiece(base Ptr) (int, error) {
	handle, err := create[uintptr](e, cuMemRetainAllocationHandle, uintptr(base))
	if err != nil {
		return -1, err
	}
	fd, err := create[uint64](e, cuMemExportToShareableHandle, handle, handleDescriptor, 0)
	releaseErr := e.call(cuMemRelease, handle)
	if err != nil {
		return -1, errors.Join(err, releaseErr)
	}
	if releaseErr != nil {
		return -1, errors.Join(releaseErr, unix.Close(int(fd)))
	}
	unix.CloseOnExec(int(fd))
	return int(fd), nil
}
