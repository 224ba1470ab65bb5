package cpu

import (
	"math"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/simd"
)

const (
	stripLen  = 512 // the most elements of a row that are merged at a time
	passTerms = 16  // the most rows that one pass over a strip adds
)

// Merge merges parts that have no notes, in float32 and in order. They may differ in type and form.
func Merge(k *simd.Kernels, result *shard.Result, parts []shard.Part) {
	m := merger{simd: k, result: result, parts: parts}
	for row := range result.Rows {
		m.merge(row)
	}
}

// statsOf returns a row's statistics as a maximum and a sum, which are -Inf and 0 if it is empty.
func statsOf(part *shard.Part, row int) (greatest, sum float64) {
	switch stats := view[float32](&part.Stats); part.Form {
	case shard.MaxSum:
		greatest, sum = float64(stats[2*row]), float64(stats[2*row+1])
	case shard.LogSumExp:
		greatest, sum = float64(stats[row]), 1
	default:
		greatest, sum = float64(stats[row])*math.Ln2, 1
	}
	if sum == 0 || math.IsInf(greatest, 0) {
		return math.Inf(-1), 0
	}
	return greatest, sum
}

// decay returns the factor that turns weights relative to one maximum into those relative to a greater one.
func decay(from, to float64) float64 {
	if from == to {
		return 1
	}
	return math.Exp(from - to)
}

type merger struct {
	simd   *simd.Kernels
	result *shard.Result
	parts  []shard.Part
	carry  [2][stripLen]float32 // the sums of earlier passes, alternately
}

func (m *merger) merge(row int) {
	greatest, total := math.Inf(-1), 0.0
	for i := range m.parts {
		if top, sum := statsOf(&m.parts[i], row); sum != 0 {
			next := max(greatest, top)
			if total != 0 {
				total *= decay(greatest, next)
			}
			greatest, total = next, total+sum*decay(top, next)
		}
	}
	for column := 0; column < m.result.Size; column += stripLen {
		m.mergeStrip(row, column, greatest, total)
	}
	if m.result.LogSumExp.Given {
		view[float32](&m.result.LogSumExp)[row] = float32(greatest + math.Log(total))
	}
}

// mergeStrip needs more than one pass only for many parts, or for both kinds of 16-bit float.
func (m *merger) mergeStrip(row, column int, greatest, total float64) {
	var terms [passTerms]simd.Term
	first, count := row*m.result.Size+column, min(stripLen, m.result.Size-column)
	n, passes, narrow := 0, 0, dtype.Float32
	admit := func(t dtype.Type, more int) {
		if n+more > len(terms) || (t != narrow && t != dtype.Float32 && narrow != dtype.Float32) {
			carry := start(m.carry[passes%2][:])
			m.simd.WeightedSum(carry, true, narrow, terms[:n], count, false)
			terms[0] = simd.Term{Data: carry, Weight: 1, Wide: true}
			n, passes, narrow = 1, passes+1, dtype.Float32
		}
		if t != dtype.Float32 {
			narrow = t
		}
	}
	for i := range m.parts {
		part := &m.parts[i]
		if top, sum := statsOf(part, row); sum != 0 {
			admit(part.Output.Type, 1)
			weight := float32(sum * decay(top, greatest) / total)
			terms[n] = simd.Term{Data: at(&part.Output, first), Weight: weight, Wide: part.Output.Type == dtype.Float32}
			n++
		}
	}
	output := &m.result.Output
	admit(output.Type, 0)
	m.simd.WeightedSum(at(output, first), output.Type == dtype.Float32, narrow, terms[:n], count, false)
}

// spoil makes a row NaN.
func (m *merger) spoil(row int) {
	output := &m.result.Output
	bits := output.Type.FromFloat64(math.NaN())
	for i := range m.result.Size {
		output.Type.Store(output.HostBytes(), row*m.result.Size+i, bits)
	}
	if m.result.LogSumExp.Given {
		view[float32](&m.result.LogSumExp)[row] = nan
	}
}
