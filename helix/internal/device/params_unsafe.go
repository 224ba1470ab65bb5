package device

import "unsafe"

// wordsOf returns the memory of a kernel's parameter, which has no padding and is 8-byte aligned.
func wordsOf[T any](params *T) []uint64 {
	return unsafe.Slice((*uint64)(unsafe.Pointer(params)), unsafe.Sizeof(*params)/8)
}
