package simd

import (
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/dtype"
)

// fencedPage returns a page of memory between two that fault when touched.
func fencedPage(t *testing.T) []byte {
	size := os.Getpagesize()
	mem, err := unix.Mmap(-1, 0, 3*size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := unix.Munmap(mem); err != nil {
			t.Error(err)
		}
	})
	page := mem[size : 2*size]
	if err := unix.Mprotect(page, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		t.Fatal(err)
	}
	return page
}

// Guard bytes catch stray writes only. A stray read, which would crash a caller whose buffer ends
// a mapping, crashes this test.
func TestKernelsStayInsideTheirBuffers(t *testing.T) {
	dst, src := fencedPage(t), fencedPage(t)
	atEdges := func(nbytes int, call func(dst, src unsafe.Pointer, streaming bool)) {
		for _, offset := range []int{0, len(dst) - nbytes} {
			call(unsafe.Pointer(&dst[offset]), unsafe.Pointer(&src[offset]), false)
			call(unsafe.Pointer(&dst[offset]), unsafe.Pointer(&src[offset]), true)
		}
	}
	for _, k := range available() {
		for _, r := range reductions() {
			r.Scalars = make([]uint64, 2)
			k.Reduce(nil, nil, []unsafe.Pointer{nil, nil}, 0, &r, true)
			for count := 1; count <= 300; count += 13 {
				atEdges(count*r.Type.Size(), func(dst, src unsafe.Pointer, streaming bool) {
					k.Reduce(dst, src, []unsafe.Pointer{src, dst}, count, &r, streaming)
				})
			}
		}
		k.CopyUnfenced(nil, nil, 0, 8)
		for nbytes := vectorBytes; nbytes <= len(dst); nbytes += vectorBytes {
			atEdges(nbytes, func(dst, src unsafe.Pointer, _ bool) { k.CopyUnfenced(dst, src, nbytes, 8) })
		}
		k.Copy(nil, nil, 0, true)
		for nbytes := 1; nbytes <= len(dst); nbytes += 7 {
			atEdges(nbytes, func(dst, src unsafe.Pointer, streaming bool) { k.Copy(dst, src, nbytes, streaming) })
		}
	}
}

func TestRowKernelsStayInsideTheirBuffers(t *testing.T) {
	dst, src, wideSrc, scales := fencedPage(t), fencedPage(t), fencedPage(t), fencedPage(t)
	for _, k := range available() {
		for _, typ := range rowTypes {
			k.WeightedSum(nil, false, typ, []Term{{}}, 0, true)
			k.Quantize(nil, nil, nil, dtype.Float8E4M3, typ, 0, false)
			for count := 1; count <= 400; count++ {
				for atEnd := range 2 {
					at := func(page []byte, nbytes int) unsafe.Pointer { return unsafe.Pointer(&page[atEnd*(len(page)-nbytes)]) }
					in := at(src, count*typ.Size())
					terms := []Term{{Data: in}, {Data: at(wideSrc, 4*count), Wide: true}}
					for _, flag := range []bool{false, true} {
						k.WeightedSum(at(dst, count*typ.Size()), false, typ, terms, count, flag)
						k.WeightedSum(at(dst, 4*count), true, typ, terms, count, flag)
					}
					for _, to := range float8Types {
						k.Quantize(at(dst, count), at(scales, 4*((count+127)/128)), in, to, typ, count, false)
					}
				}
			}
		}
	}
}
