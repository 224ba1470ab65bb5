package decode

import (
	"math"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/dtype"
)

// A Row is attention for one head of one sequence. With no tokens, its output is 0 and its maximum -Inf.
type Row struct {
	Sequence, Head int
	Output         []float64
	Max, Sum       float64 // the greatest score, and the sum of exp(score - Max)

	// What the tolerance follows from.
	tokens, keySize int
	magnitude       float64 // a bound on the sum of the magnitudes of a score's terms
	spread          float64 // the root of the sum of the squared probabilities
}

// LogSumExp returns the natural logarithm of the sum of exp(score).
func (r *Row) LogSumExp() float64 { return r.Max + math.Log(r.Sum) }

// Reference returns the rows that one of the ranks must end up with.
func (p Problem) Reference(rank, ranks int) (rows []Row) {
	for sequence := range p.Lengths {
		rows = append(rows, p.Attend(sequence, rank*p.Heads/ranks, p.Heads/ranks, nil)...)
	}
	return rows
}

// Attend returns the rows of some heads of a sequence, over the positions that keep accepts, or all if it is nil.
func (p Problem) Attend(sequence, firstHead, heads int, keep func(position int) bool) (rows []Row) {
	var positions []int
	for position := range p.Lengths[sequence] {
		if keep == nil || keep(position) {
			positions = append(positions, position)
		}
	}
	for head := range heads {
		rows = append(rows, Row{
			Sequence: sequence, Head: firstHead + head, Output: make([]float64, p.ValueSize()), Max: math.Inf(-1),
			tokens: len(positions), keySize: p.HeadSize,
		})
	}
	group := p.Heads / p.KVHeads
	for rest := rows; len(rest) > 0; {
		n := min(len(rest), group-rest[0].Head%group)
		p.weigh(rest[:n], rest[0].Head/group, positions, p.score(rest[:n], rest[0].Head/group, positions))
		rest = rest[n:]
	}
	return rows
}

// score returns the scores of rows that share a KV head, and finds their maxima.
func (p Problem) score(rows []Row, kvHead int, positions []int) [][]float64 {
	scale := float64(p.Scale)
	if scale == 0 {
		scale = 1 / math.Sqrt(float64(p.HeadSize))
	}
	sequence, scores, queries := rows[0].Sequence, make([][]float64, len(rows)), make([][]float64, len(rows))
	for i, r := range rows {
		scores[i], queries[i] = make([]float64, len(positions)), p.reader()(query, sequence, p.Lengths[sequence], r.Head)
	}
	read, longest := p.reader(), 0.0
	for j, position := range positions {
		k := read(key, sequence, position, kvHead)
		longest = max(longest, dot(k, k))
		for i, q := range queries {
			scores[i][j] = scale * dot(q, k)
			rows[i].Max = max(rows[i].Max, scores[i][j])
		}
	}
	for i, q := range queries {
		rows[i].magnitude = scale * math.Sqrt(dot(q, q)*longest) // by Cauchy and Schwarz
	}
	return scores
}

// weigh completes those rows.
func (p Problem) weigh(rows []Row, kvHead int, positions []int, scores [][]float64) {
	for i := range rows {
		for j, score := range scores[i] {
			scores[i][j] = math.Exp(score - rows[i].Max)
			rows[i].Sum += scores[i][j]
		}
	}
	read := p.reader()
	for j, position := range positions {
		v := read(value, rows[0].Sequence, position, kvHead)[:p.ValueSize()]
		for i := range rows {
			probability, output := scores[i][j]/rows[i].Sum, rows[i].Output[:len(v)]
			rows[i].spread = math.Hypot(rows[i].spread, probability)
			for d, x := range v {
				output[d] += probability * x
			}
		}
	}
}

func dot(a, b []float64) float64 {
	var even, odd float64
	for i := 0; i+1 < len(a); i += 2 {
		even, odd = even+a[i]*b[i], odd+a[i+1]*b[i+1]
	}
	return even + odd
}

// reader returns a function that gives a row of the inputs, in memory that its next call reuses.
func (p Problem) reader() func(r role, sequence, position, head int) []float64 {
	memory, row := make([]byte, p.rowBytes()), make([]float64, p.HeadSize)
	return func(r role, sequence, position, head int) []float64 {
		p.store(memory, r, sequence, position, head)
		widen(row, memory, p.Type)
		return row
	}
}

func widen(into []float64, memory []byte, t tutti.Type) {
	for i := range into {
		switch t {
		case tutti.TypeBFloat16:
			into[i] = float64(dtype.BFloat16ToFloat32(le.Uint16(memory[2*i:])))
		case tutti.TypeFloat16:
			into[i] = float64(dtype.Float16ToFloat32(le.Uint16(memory[2*i:])))
		default:
			into[i] = float64(math.Float32frombits(le.Uint32(memory[4*i:])))
		}
	}
}
