package span

import (
	"math/bits"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/transport/shm"
)

// An average travels as a sum, and is divided where that ends.

// headroom returns the power of two by which inputs are divided, so that their sum stays within the
// range of a type that has little. That loses nothing but the smallest numbers.
func headroom(t dtype.Type, ranks int) float64 {
	if t != dtype.Float16 && t != dtype.Float8E4M3 && t != dtype.Float8E5M2 {
		return 1
	}
	shift := bits.Len(uint(ranks - 1))
	if t == dtype.Float8E4M3 {
		shift = min(shift, 9) // which makes its smallest number
	}
	return float64(int(1) << shift)
}

// scalesInputs reports whether a call multiplies its inputs before they meet.
func scalesInputs(s call.Signature) bool {
	return s.Op == dtype.PreMulSum || (s.Op == dtype.Avg && headroom(s.Type, 2) > 1)
}

func finishAverage(s call.Signature, ranks int, sums []byte) {
	if s.Op != dtype.Avg || len(sums) == 0 {
		return
	}
	switch t, count := s.Type, len(sums)/s.Type.Size(); t {
	case dtype.Float32:
		divide(shm.View[float32](sums, count), ranks)
	case dtype.Float64:
		divide(shm.View[float64](sums, count), ranks)
	case dtype.Int32:
		divide(shm.View[int32](sums, count), ranks)
	case dtype.Uint32:
		divide(shm.View[uint32](sums, count), ranks)
	case dtype.Int64:
		divide(shm.View[int64](sums, count), ranks)
	case dtype.Uint64:
		divide(shm.View[uint64](sums, count), ranks)
	case dtype.BFloat16:
		for i, elements := 0, shm.View[uint16](sums, count); i < count; i++ {
			elements[i] = dtype.BFloat16FromFloat32(dtype.BFloat16ToFloat32(elements[i]) / float32(ranks))
		}
	default: // float64 holds these exactly, and FromFloat64 truncates an integer
		divisor := float64(ranks) / headroom(t, ranks)
		for i := 0; i < count && divisor != 1; i++ {
			t.Store(sums, i, t.FromFloat64(t.ToFloat64(t.Load(sums, i))/divisor))
		}
	}
}

func divide[T float32 | float64 | int32 | uint32 | int64 | uint64](elements []T, by int) {
	for i := range elements {
		elements[i] /= T(by)
	}
}
