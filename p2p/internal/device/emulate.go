package device

import (
	"encoding/binary"
	"slices"

	"github.com/tutti/tutti/internal/cuda"
)

// Emulate does on the CPU what a launch of the named kernel does, and reports whether the name is one
// of this package's. It is the kernels' plain twin, for the fake driver.
func Emulate(name string, params []uint64, memory func(p cuda.Ptr, nbytes uint64, write bool) []byte) (known bool) {
	read := func(address, nbytes uint64) []byte { return memory(cuda.Ptr(address), nbytes, false) }
	word := func(array, i uint64) uint64 { return binary.LittleEndian.Uint64(read(array+8*i, 8)) }
	picked := func(pool []uint64, i uint64) uint64 {
		number, run := min(uint64(binary.LittleEndian.Uint32(read(pool[3]+4*i, 4))), pool[2]-1), pool[1]-1
		for word(pool[0], 3*run+2) > number {
			run--
		}
		return word(pool[0], 3*run) + (number-word(pool[0], 3*run+2))*word(pool[0], 3*run+1)
	}
	kernel := slices.Index(kernelNames[:], name)
	for i := uint64(0); kernel >= 0 && i < params[0]; i++ {
		var p piece
		switch kernel {
		case fewKernel:
			p = piece{params[1+4*i], params[2+4*i], params[3+4*i]}
		case manyKernel:
			p = piece{word(params[2], 3*i), word(params[2], 3*i+1), word(params[2], 3*i+2)}
		default:
			p = piece{picked(params[3:], i), picked(params[7:], i), params[2]}
		}
		copy(memory(cuda.Ptr(p.dst), p.bytes, true), read(p.src, p.bytes))
	}
	return kernel >= 0
}
