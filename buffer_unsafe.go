package tutti

import (
	"unsafe"

	"github.com/tutti/tutti/internal/call"
)

// unwrapAll relies on a Buffer being a call.Buffer and nothing more.
func unwrapAll(buffers []Buffer) []call.Buffer {
	return unsafe.Slice((*call.Buffer)(unsafe.Pointer(unsafe.SliceData(buffers))), len(buffers))
}

var _ = [1]struct{}{}[unsafe.Sizeof(Buffer{})-unsafe.Sizeof(call.Buffer{})]

func hostElements[T any](b Buffer) []T { return unsafe.Slice((*T)(b.buffer.Data), b.buffer.Count) }
