package simd

import (
	"math"
	"unsafe"

	"github.com/tutti/tutti/internal/dtype"
)

const (
	// BlockTokens is the most tokens in a Block.
	BlockTokens = 32

	tileHeads    = 4 // the most heads whose sums fit in registers together
	lanes        = vectorBytes / 4
	turnElements = 8 * lanes // what one turn of assembly's inner loops reads

	// leastExponent is how far a score may lie below the greatest before its weight is 0. Smaller
	// weights, below 2e-28, would make subnormal products, which some CPUs take a hundred cycles for.
	leastExponent = -64
)

// A Block is some tokens of one KV head, and one thread's room to attend to them.
type Block struct {
	Keys, Values       unsafe.Pointer
	Offsets            [BlockTokens]int // the bytes from Keys to each token's key, and from Values to its value
	Tokens             int              // at least 1
	KeySize, ValueSize int              // multiples of 64
	Scale              float32
	Type               dtype.Type // BFloat16, Float16 or Float32

	// The tile of heads that assembly works on.
	heads            *Softmax
	queries, outputs *float32
	tileLen          int
	products         [tileHeads*BlockTokens + 1][lanes]float32 // its scores, before their lanes are added
	skew             uintptr                                   // the bytes of products that are skipped, to align the rest
	weights          [tileHeads][BlockTokens]float32           // its scores, and then their weights

	// Assembly prefetches [ahead, aheadEnd), moving on by step bytes in each turn of a loop, and then
	// the run whose bounds are at runs[nextRun].
	ahead, aheadEnd, step uintptr
	nextRun, runsLen      int
	runs                  [2 * BlockTokens]uintptr
}

// Plan starts a list of keys that the coming calls of Attend, with this many heads each, will prefetch
// along with their values. Each call fetches as many as it reads, spread evenly over its work.
func (b *Block) Plan(heads int) {
	turnBytes, work := turnElements*b.Type.Size(), (b.KeySize+b.ValueSize)*((heads+tileHeads-1)/tileHeads)
	b.step = uintptr(min((turnBytes*b.KeySize+work-1)/work, turnBytes/2))
	b.ahead, b.aheadEnd, b.nextRun, b.runsLen = 0, 0, 0, 0
}

// Expect adds a run of keys to the list, which has room for BlockTokens of them. Any address is harmless.
func (b *Block) Expect(begin uintptr, nbytes int) {
	b.runs[b.runsLen], b.runs[b.runsLen+1] = begin, begin+uintptr(nbytes)
	b.runsLen += 2
}

// A Softmax holds a head's greatest score so far, and its sum of exp(score - Max).
type Softmax struct {
	sums [lanes]float32
	Max  float32
	_    [lanes - 1]float32 // fills a cache line, so that threads share none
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
// Nothing needs to be aligned. Only the assembly is sure to fuse its multiply-adds, so the two sets
// of kernels round differently.
func (k *Kernels) Attend(b *Block, heads []Softmax, queries, outputs []float32) {
	if k.avx2 && hasFMA() {
		b.attendAVX2(heads, queries, outputs)
		return
	}
	for h := 0; h < len(heads); h += tileHeads {
		tile := heads[h:min(h+tileHeads, len(heads))]
		b.scoreGo(len(tile), queries[h*b.KeySize:])
		for i := range tile {
			tile[i].weighGo(b.weights[i][:b.Tokens], outputs[(h+i)*b.ValueSize:][:b.ValueSize])
		}
		b.gatherGo(len(tile), outputs[h*b.ValueSize:])
	}
}

// Blend sets each total to total×kept + part×added. The length is a positive multiple of 16.
func (k *Kernels) Blend(totals []float64, kept float64, parts []float32, added float64) {
	parts = parts[:len(totals)]
	if k.avx2 {
		blendAVX2(&blendSpan{&totals[0], &parts[0], len(totals), kept, added})
		return
	}
	for i, part := range parts {
		totals[i] = float64(totals[i]*kept) + float64(float64(part)*added) // the conversions forbid fusing
	}
}

// A blendSpan is the argument of an assembly kernel.
type blendSpan struct {
	totals      *float64
	parts       *float32
	n           int
	kept, added float64
}
