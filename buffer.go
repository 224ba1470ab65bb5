package tutti

import (
	"fmt"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/fault"
)

// A Buffer is a run of elements on the host or on a GPU. Like a slice, it is a cheap view.
// The zero Buffer stands for one that this rank does not use, such as the destination of a Reduce
// away from the root.
//
// A call borrows its buffers until it returns; one started by [Group.Start], until its request is
// done; one queued on a stream, until the stream has passed it. For that long nothing else may
// write a source, or touch a destination.
type Buffer struct {
	buffer call.Buffer
}

// Host returns a buffer over a slice. It copies and allocates nothing.
func Host[T Element](elements []T) Buffer { return Buffer{call.HostBuffer(elements, typeOf[T]())} }

// HostBytes returns a buffer over memory that holds whole elements of type t.
func HostBytes(memory []byte, t Type) (Buffer, error) {
	if err := checkShape("HostBytes", t, 0); err != nil {
		return Buffer{}, err
	}
	if len(memory)%t.Size() != 0 {
		return Buffer{}, &fault.ArgumentError{
			Op: "HostBytes", Problem: fmt.Sprintf("%d bytes are no whole number of %v elements", len(memory), t),
			Remedy: fmt.Sprintf("pass a multiple of %d bytes", t.Size()),
		}
	}
	b := call.HostBuffer(memory, dtype.Type(t))
	b.Count /= t.Size()
	return Buffer{b}, nil
}

// HostSlice returns the elements of a host buffer, such as one that a feature has allocated.
// Like a type assertion, it panics unless the buffer is on the host and holds T.
//
// A slice of a lease or a window is good only while that lasts. If it has ended already, the slice
// is of other memory, and the pool reports a [LeaseError] when a scope next ends.
func HostSlice[T Element](b Buffer) []T {
	if b.buffer.Device != nil || (b.buffer.Given && b.buffer.Type != typeOf[T]()) {
		panic(fmt.Sprintf("tutti: HostSlice of a buffer that is not %v on the host", typeOf[T]()))
	}
	if b.buffer.Overdue("HostSlice") {
		return make([]T, b.Len())
	}
	return hostElements[T](b)
}

func checkShape(op string, t Type, count int) error {
	const maxCount = 1 << 56 // keeps every size in bytes within an int
	if t.Size() == 0 {
		return &fault.ArgumentError{Op: op, Problem: fmt.Sprintf("%v is no element type", t), Remedy: "use one of the Type constants"}
	}
	if count < 0 || count > maxCount {
		return &fault.ArgumentError{Op: op, Problem: fmt.Sprintf("no buffer can have %d elements", count), Remedy: "check how the count is computed"}
	}
	return nil
}

// Len returns the number of elements.
func (b Buffer) Len() int { return b.buffer.Count }

// Type returns the element type.
func (b Buffer) Type() Type { return Type(b.buffer.Type) }

// Pointer returns the address of the first element, for passing to kernels and other libraries.
// If the buffer's lease has ended, the pool reports that as it does for [HostSlice].
func (b Buffer) Pointer() uintptr {
	b.buffer.Overdue("Pointer")
	return uintptr(b.buffer.Start())
}

// Slice returns elements from up to, but not including, to. Like slicing, it panics out of range.
func (b Buffer) Slice(from, to int) Buffer {
	if from < 0 || from > to || to > b.Len() {
		panic(fmt.Sprintf("tutti: slice [%d:%d] of a buffer of %d elements", from, to, b.Len()))
	}
	return Buffer{b.buffer.Slice(from, to)}
}

// Split cuts consecutive parts of the given lengths from the start of the buffer, as the
// variable-count calls take them. It fails if the buffer is too short.
func (b Buffer) Split(counts ...int) ([]Buffer, error) {
	parts, at := make([]Buffer, len(counts)), 0
	for i, count := range counts {
		if count < 0 || count > b.Len()-at {
			return nil, &fault.ArgumentError{
				Op:      "Buffer.Split",
				Problem: fmt.Sprintf("part %d needs %d elements, but %d of %d are left", i, count, b.Len()-at, b.Len()),
				Remedy:  "pass a longer buffer, or correct the counts",
			}
		}
		parts[i] = b.Slice(at, at+count)
		at += count
	}
	return parts, nil
}
