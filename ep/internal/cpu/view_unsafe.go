package cpu

import (
	"unsafe"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/simd"
)

// elements returns a buffer as a slice, which is nil for the zero Buffer.
func elements[T any](b *call.Buffer) []T { return unsafe.Slice((*T)(b.Data), b.Count) }

// row returns a row of a buffer whose rows have the given number of elements.
func row(b *call.Buffer, index, width int) []byte {
	nbytes := width * b.Type.Size()
	return b.HostBytes()[index*nbytes:][:nbytes]
}

func floats(memory []byte, count int) []float32 {
	return unsafe.Slice((*float32)(start(memory[:4*count])), count)
}

func start(memory []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(memory)) }

// copyRow leaves a streaming copy to be fenced, and meanwhile fetches the next token, which follows src.
func (m *Mover) copyRow(dst, src []byte, streaming bool) {
	if from := start(src[:len(dst)]); streaming {
		m.kernels.CopyUnfenced(start(dst), from, len(dst), uintptr(from)+uintptr(len(dst)))
	} else {
		m.kernels.Copy(start(dst), from, len(dst), false)
	}
}

// copyTerm copies a term that is a row of the tokens' type, without its weight.
func (m *Mover) copyTerm(dst []byte, src simd.Term, streaming bool) {
	nbytes := m.Hidden * m.Type.Size()
	m.kernels.Copy(start(dst[:nbytes]), src.Data, nbytes, streaming)
}

func (m *Mover) quantize(dst, scales, src []byte) {
	m.kernels.Quantize(start(dst), start(scales), start(src), m.Wire, m.Type, m.Hidden, m.RoundScales)
}

func (m *Mover) addUp(dst []byte, wide bool, terms []simd.Term, streaming bool) {
	m.kernels.WeightedSum(start(dst), wide, m.Type, terms, m.Hidden, streaming)
}

func (m *Mover) term(src []byte, t dtype.Type, weight float32) simd.Term {
	return simd.Term{Data: start(src[:m.Hidden*t.Size()]), Weight: weight, Wide: t == dtype.Float32}
}
