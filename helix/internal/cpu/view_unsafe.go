package cpu

import (
	"unsafe"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
)

const lineBytes = 64

// view returns a host buffer's memory as values of T. Both amd64 and arm64 allow them to be unaligned.
func view[T float32 | int32 | shard.Note](b *call.Buffer) []T {
	var zero T
	return unsafe.Slice((*T)(b.Data), b.Bytes()/int(unsafe.Sizeof(zero)))
}

// at points to an element of a host buffer.
func at(b *call.Buffer, index int) unsafe.Pointer {
	return unsafe.Pointer(&b.HostBytes()[index*b.Type.Size()])
}

func start[T any](s []T) unsafe.Pointer { return unsafe.Pointer(&s[0]) }

// aligned returns n zeros that start a cache line, and share none with other memory.
func aligned[T float32 | float64](n int) []T {
	size := int(unsafe.Sizeof(T(0)))
	s := make([]T, n+2*lineBytes/size)
	return s[int(-uintptr(start(s))%lineBytes)/size:][:n:n]
}
