// Package simd reduces, converts and copies host memory with the best instructions that the CPU has.
//
// Every reduction gives the bits of [dtype.Reduction.Combine], NaN payloads aside. There are two sets:
// plain Go, which runs anywhere, and generated AVX2 assembly, which leaves the ends that do not
// fill a vector to plain Go. There is no AVX-512 set, because this work is bound by memory and
// wider vectors do not speed it up: asking for "avx512" selects AVX2.
package simd

import (
	"unsafe"

	"github.com/tutti/tutti/internal/dtype"
)

//go:generate go run -C gen .

const (
	vectorBytes    = 32
	copyBlockBytes = 4 * vectorBytes // the least that the assembly copies accept
)

// Cached copies use REP MOVSB from stringCopyMinBytes where that is fast, the AVX2 loop within the
// other two sizes, and otherwise Go's memmove. BenchmarkCopy compares them.
const (
	stringCopyMinBytes = 4 << 10
	vectorCopyMinBytes = 2 << 10
	vectorCopyMaxBytes = 1 << 20
)

// Kernels is a set of kernels for one instruction set. It is safe for concurrent use.
type Kernels struct {
	avx2, strings bool
}

// Select returns the best kernels that the CPU can run and that are no wider than widest, which is
// "auto", "avx512", "avx2" or "go".
func Select(widest string) *Kernels {
	avx2 := widest != "go" && hasAVX2()
	return &Kernels{avx2: avx2, strings: avx2 && hasFastStrings()}
}

// Name returns "avx2" or "go".
func (k *Kernels) Name() string {
	if k.avx2 {
		return "avx2"
	}
	return "go"
}

// Reduce combines count elements from each of srcs, in order, and writes the results to dst and,
// unless it is nil, to echo. Streaming is a hint that dst will not be read soon, so that stores to
// it may bypass the cache; they are fenced before Reduce returns. Until then the outputs may hold
// intermediate values.
//
// There must be at least one source, r.Op must support r.Type, and PreMulSum needs a scalar for
// each source. Each of dst and echo may equal a source, but must not overlap one in any other way.
// No pointer needs to be aligned. Reduce does not allocate, and its arguments do not escape.
func (k *Kernels) Reduce(dst, echo unsafe.Pointer, srcs []unsafe.Pointer, count int, r *dtype.Reduction, streaming bool) {
	// A composite literal would be built aside and copied, and the copy's wide loads stall on the
	// narrow stores just before them for as long as a small reduction takes.
	var j job
	j.dst, j.echo, j.srcs, j.Reduction = dst, echo, srcs, r
	if k.avx2 && count*r.Type.Size() >= vectorBytes {
		j.reduceAVX2(count, streaming)
	} else {
		j.reduceGo(0, count)
	}
}

// Copy copies nbytes from src to dst, which must not overlap. Streaming is as for Reduce.
func (k *Kernels) Copy(dst, src unsafe.Pointer, nbytes int, streaming bool) {
	switch {
	case streaming:
		k.Stream(dst, src, nbytes, uintptr(src))
	case k.strings && nbytes >= stringCopyMinBytes:
		copyString(dst, src, nbytes)
	case k.avx2 && nbytes >= max(vectorCopyMinBytes, copyBlockBytes) && nbytes <= vectorCopyMaxBytes:
		copyAVX2(dst, src, nbytes)
	default:
		copy(elements[byte](dst, 0, nbytes), elements[byte](src, 0, nbytes))
	}
}

// Stream is a streaming Copy that meanwhile prefetches nbytes from ahead, which may be any address.
// A copy out of the cache leaves the memory's read path idle.
func (k *Kernels) Stream(dst, src unsafe.Pointer, nbytes int, ahead uintptr) {
	if k.avx2 && nbytes >= copyBlockBytes {
		copyStreamingAVX2(dst, src, nbytes, ahead)
	} else {
		k.Copy(dst, src, nbytes, false)
	}
}

// CopyUnfenced is a Stream whose stores other cores may not see until this goroutine has
// called Fence. A run of copies of some kilobytes each is about a tenth faster with one fence at its end.
func (k *Kernels) CopyUnfenced(dst, src unsafe.Pointer, nbytes int, ahead uintptr) {
	if k.avx2 && nbytes > 0 && nbytes%copyBlockBytes == 0 && uintptr(dst)%vectorBytes == 0 {
		copyUnfencedAVX2(dst, src, nbytes, ahead)
	} else {
		k.Stream(dst, src, nbytes, ahead)
	}
}

// Fence orders the stores of CopyUnfenced before all later ones.
func (k *Kernels) Fence() {
	if k.avx2 {
		fenceStores()
	}
}
