package call

import (
	"unsafe"

	"github.com/tutti/tutti/internal/dtype"
)

// A Device is the GPU that a buffer is on. Only the GPU engine looks further into it.
type Device interface {
	Ordinal() int
}

// A Buffer is a run of elements. The zero Buffer stands for none.
type Buffer struct {
	Data   unsafe.Pointer // host memory
	Addr   uint64         // GPU memory
	Device Device         // nil on the host
	Count  int
	Loan   *Loan  // nil unless the memory is lent
	Serial uint32 // with Site, the term of the loan
	Site   Site
	Type   dtype.Type
	Given  bool // false only in the zero Buffer
}

// Bytes returns the buffer's size.
func (b *Buffer) Bytes() int { return b.Count * b.Type.Size() }

// Start returns the buffer's address, for comparing with others in the same memory.
func (b *Buffer) Start() uint64 { return b.Addr + uint64(uintptr(b.Data)) }

// Slice returns elements [from, to), which must be in range.
func (b Buffer) Slice(from, to int) Buffer {
	b.Count = to - from
	switch offset := from * b.Type.Size(); {
	case b.Count == 0: // a pointer past the end would confuse the garbage collector
	case b.Device != nil:
		b.Addr += uint64(offset)
	default:
		b.Data = unsafe.Add(b.Data, offset)
	}
	return b
}

// HostBytes returns the memory of a host buffer.
func (b *Buffer) HostBytes() []byte { return unsafe.Slice((*byte)(b.Data), b.Bytes()) }

// HostBuffer returns a buffer over s, whose elements have type t.
func HostBuffer[T any](s []T, t dtype.Type) Buffer {
	return Buffer{Data: unsafe.Pointer(unsafe.SliceData(s)), Count: len(s), Type: t, Given: true}
}
