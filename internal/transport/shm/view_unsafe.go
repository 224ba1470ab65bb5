package shm

import "unsafe"

// PageBytes is a multiple of the page size of every supported system.
const PageBytes = 64 << 10

// RoundUp returns the first multiple of unit that is not below n.
func RoundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// SizeOf returns the bytes that count values of T take.
func SizeOf[T any](count int) int { return count * int(unsafe.Sizeof(*(*T)(nil))) }

// AddressOf returns where mem starts, for logs.
func AddressOf(mem []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(mem)))) }

// View returns the start of mem as count values of T, which must hold no pointers.
func View[T any](mem []byte, count int) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(mem[:SizeOf[T](count)]))), count)
}
