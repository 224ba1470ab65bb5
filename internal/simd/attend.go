package simd

import (
	"math"
	"unsafe"

	"github.com/tutti/tutti/internal/dtype"
)

const (
	// BlockTokens is the most tokens in a Block.
	BlockTokens = 32

	tileHeads = 4 // the most heads whose sums fit in registers together
	lanes     = vectorBytes / 4

	// leastExponent is how far a score may lie below the greatest before its weight is 0. Smaller
	// weights, below 2e-28, would make subnormal products, which some CPUs take a hundred cycles for.
	leastExponent = -64
)

// A Block is some tokens of one KV head, and room to attend to them.
type Block struct {
	weights [tileHeads][BlockTokens]float32 // the scores of a tile of heads, and then their weights

	Keys, Values       unsafe.Pointer
	Offsets            [BlockTokens]int // the bytes from Keys to each token's key, and from Values to its value
	Tokens             int              // at least 1
	KeySize, ValueSize int              // multiples of 64
	Scale              float32
	Type               dtype.Type // BFloat16, Float16 or Float32
}

// A Softmax holds a head's greatest score so far, and its sum of exp(score - Max).
type Softmax struct {
	sums [lanes]float32
	Max  float32
}

// Reset forgets all scores. Max stays finite, so that a score of -Inf has the weight 0.
func (s *Softmax) Reset() { *s = Softmax{Max: -math.MaxFloat32} }

// Sum returns the sum of weights. It is NaN after a score that is NaN or +Inf.
func (s *Softmax) Sum() (sum float64) {
	for _, lane := range s.sums {
		sum += float64(lane)
	}
	return sum
}

// Attend adds a block to the attention of len(heads) heads, with queries [heads, KeySize]. It keeps
// outputs [heads, ValueSize] equal to the sum of exp(score - Max) times value, over all blocks so far.
// Nothing needs to be aligned. The two sets of kernels round differently.
func (k *Kernels) Attend(b *Block, heads []Softmax, queries, outputs []float32) {
	for h := range heads {
		output := outputs[h*b.ValueSize:][:b.ValueSize]
		b.scoreGo(&b.weights[0], queries[h*b.KeySize:][:b.KeySize])
		b.weighGo(&b.weights[0], &heads[h], output)
		b.gatherGo(&b.weights[0], output)
	}
}

func (b *Block) scoreGo(scores *[BlockTokens]float32, query []float32) {
	var spare [64]float32
	for t, offset := range b.Offsets[:b.Tokens] {
		var sum float32
		for at := 0; at < len(query); at += len(spare) {
			var part float32
			for i, x := range asFloat32(b.Type, unsafe.Add(b.Keys, offset), at, spare[:]) {
				part += x * query[at+i]
			}
			sum += part
		}
		scores[t] = sum * b.Scale
	}
}

func (b *Block) weighGo(scores *[BlockTokens]float32, head *Softmax, output []float32) {
	greatest := head.Max
	for _, score := range scores[:b.Tokens] {
		if score > greatest {
			greatest = score
		}
	}
	if greatest > head.Max {
		factor := weight(head.Max - greatest)
		for i := range head.sums {
			head.sums[i] *= factor
		}
		for i := range output {
			output[i] *= factor
		}
		head.Max = greatest
	}
	for t, score := range scores[:b.Tokens] {
		scores[t] = weight(score - greatest)
		head.sums[t%lanes] += scores[t]
	}
}

func weight(exponent float32) float32 {
	if exponent < leastExponent {
		return 0
	}
	return float32(math.Exp(float64(exponent)))
}

func (b *Block) gatherGo(weights *[BlockTokens]float32, output []float32) {
	var spare [64]float32
	for at := 0; at < len(output); at += len(spare) {
		var sums [len(spare)]float32
		for t, offset := range b.Offsets[:b.Tokens] {
			for i, x := range asFloat32(b.Type, unsafe.Add(b.Values, offset), at, spare[:]) {
				sums[i] += x * weights[t]
			}
		}
		for i, sum := range sums {
			output[at+i] += sum
		}
	}
}
