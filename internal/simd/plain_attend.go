package simd

import (
	"math"
	"unsafe"
)

// A piece is as much of a key or a value as plain Go widens at a time.
type piece = [64]float32

// scoreGo fills weights with the scores of a tile of heads.
func (b *Block) scoreGo(heads int, queries []float32) {
	var spare piece
	for t, offset := range b.Offsets[:b.Tokens] {
		var sums [tileHeads]float32
		for at := 0; at < b.KeySize; at += len(spare) {
			key := (*piece)(asFloat32(b.Type, unsafe.Add(b.Keys, offset), at, spare[:]))
			for h := range heads {
				sums[h] += dot(key, (*piece)(queries[h*b.KeySize+at:]))
			}
		}
		for h, sum := range sums {
			b.weights[h][t] = sum * b.Scale
		}
	}
}

// dot keeps four sums, since one would wait for each addition in turn.
func dot(x, y *piece) float32 {
	var a, b, c, d float32
	for i := 0; i < len(x)-3; i += 4 {
		a, b, c, d = a+x[i]*y[i], b+x[i+1]*y[i+1], c+x[i+2]*y[i+2], d+x[i+3]*y[i+3]
	}
	return (a + b) + (c + d)
}

// weighGo turns scores into weights, and rescales what came before if one of them is the greatest so far.
func (s *Softmax) weighGo(scores, output []float32) {
	greatest := s.Max
	for _, score := range scores {
		if score > greatest {
			greatest = score
		}
	}
	if greatest > s.Max {
		factor := weightOf(s.Max - greatest)
		for i := range s.sums {
			s.sums[i] *= factor
		}
		for i := range output {
			output[i] *= factor
		}
		s.Max = greatest
	}
	var added [lanes]float32
	for t, score := range scores {
		scores[t] = weightOf(score - greatest)
		added[t%lanes] += scores[t]
	}
	for i, sum := range added {
		s.sums[i] += sum
	}
}

func weightOf(exponent float32) float32 {
	if exponent < leastExponent {
		return 0
	}
	return float32(math.Exp(float64(exponent)))
}

// gatherGo adds the weighted values to the outputs of a tile of heads.
func (b *Block) gatherGo(heads int, outputs []float32) {
	var spare piece
	for at := 0; at < b.ValueSize; at += len(spare) {
		var sums [tileHeads]piece
		for t, offset := range b.Offsets[:b.Tokens] {
			value := (*piece)(asFloat32(b.Type, unsafe.Add(b.Values, offset), at, spare[:]))
			for h := range heads {
				addScaled(&sums[h], value, b.weights[h][t])
			}
		}
		for h := range heads {
			addScaled((*piece)(outputs[h*b.ValueSize+at:]), &sums[h], 1)
		}
	}
}

func addScaled(sums, x *piece, factor float32) {
	for i := 0; i < len(x)-3; i += 4 {
		sums[i] += x[i] * factor
		sums[i+1] += x[i+1] * factor
		sums[i+2] += x[i+2] * factor
		sums[i+3] += x[i+3] * factor
	}
}
