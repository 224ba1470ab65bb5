// Package moe is a plain reference for expert-parallel dispatch and combine. It shares no code with
// package ep, nor with the kernels of package simd.
//
// Every input is a hash of its place, so a rank can work out what it should receive with no word from
// the others, one row at a time.
package moe

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/tutti/tutti/internal/dtype"
)

// A Routing says how tokens choose their experts.
type Routing string

// The routings.
const (
	Random Routing = "random" // all experts alike
	Skewed Routing = "skewed" // half of all draws fall on the first eighth of the experts
	One    Routing = "one"    // the same single expert for every token
)

// A Problem is one step of all ranks. Equal problems have equal inputs.
type Problem struct {
	Ranks, Experts, TopK, Hidden, MaxTokens int

	Type, Wire  dtype.Type // of tokens, and of dispatched ones
	RoundScales bool

	ByExpert  bool // a row for each token and expert, rather than for each token and rank
	Blocks    bool // each zone has room for the worst case; with ByExpert, rows are weighted too
	Weighted  bool // with ByExpert, rows are weighted even without Blocks
	Alignment int  // of zones, unless Blocks is set

	Routing  Routing
	Uneven   bool // rank 0 has MaxTokens, the last none, and the others any number
	Gaps     bool // some choices are -1, and so are all of some tokens
	AnyOrder bool // values have so few bits that no sum is rounded before its end
	Seed     uint64
}

func (p *Problem) localExperts() int { return (p.Experts + p.Ranks - 1) / p.Ranks }

// Tokens returns how many a rank has. It does not depend on the seed.
func (p *Problem) Tokens(rank int) int {
	switch {
	case !p.Uneven || rank == 0:
		return p.MaxTokens
	case rank == p.Ranks-1:
		return 0
	}
	return rand.New(rand.NewPCG(1, uint64(rank))).IntN(p.MaxTokens + 1)
}

// A token is the routing of one.
type token struct {
	sender, index int
	experts       []int // -1 for none
	weights       []float32
}

// route yields the tokens of a sender. Each is valid until the next.
func (p *Problem) route(sender int, yield func(*token)) {
	rng := rand.New(rand.NewPCG(p.Seed, uint64(sender)))
	t := token{sender: sender, experts: make([]int, p.TopK), weights: make([]float32, p.TopK)}
	chooser := slices.Repeat([]int{-1}, p.Experts) // the latest token to choose each
	for t.index = range p.Tokens(sender) {
		idle := p.Gaps && rng.IntN(32) == 0
		for k := range t.experts {
			t.experts[k], t.weights[k] = -1, 1-rng.Float32()
			if p.AnyOrder {
				t.weights[k] = float32(math.Ceil(16*float64(t.weights[k])) / 16)
			}
			if idle || (p.Gaps && rng.IntN(8) == 0) || (p.Routing == One && k != t.index%p.TopK) {
				continue
			}
			expert := p.draw(rng)
			for try := 0; chooser[expert] == t.index; try++ {
				if expert = (expert + 1) % p.Experts; try < 8 { // redrawing alone could take long
					expert = p.draw(rng)
				}
			}
			t.experts[k], chooser[expert] = expert, t.index
		}
		yield(&t)
	}
}

func (p *Problem) draw(rng *rand.Rand) int {
	switch p.Routing {
	case One:
		return int(p.Seed%2) * (p.Experts - 1)
	case Skewed:
		return int(math.Pow(rng.Float64(), 3) * float64(p.Experts))
	}
	return rng.IntN(p.Experts)
}

// A place is a zone on a rank. Zones are local experts if ByExpert, and else senders.
type place struct{ rank, zone int }

// placeOf returns where a token's k-th choice gives it a row, unless an earlier choice has or it is -1.
func (p *Problem) placeOf(t *token, k int) (at place, ok bool) {
	local := p.localExperts()
	switch rank := t.experts[k] / local; {
	case t.experts[k] < 0:
		return place{}, false
	case p.ByExpert:
		return place{rank, t.experts[k] % local}, true
	default:
		return place{rank, t.sender}, !slices.ContainsFunc(t.experts[:k], func(e int) bool { return e >= 0 && e/local == rank })
	}
}

func (p *Problem) zones() int {
	if p.ByExpert {
		return p.localExperts()
	}
	return p.Ranks
}

// span returns the rows from the start of a zone to that of the next.
func (p *Problem) span(used int) int {
	switch {
	case p.Blocks && p.ByExpert:
		return p.Ranks * p.MaxTokens
	case p.Blocks:
		return p.MaxTokens
	}
	return (used + p.Alignment - 1) / p.Alignment * p.Alignment
}

// Traffic is the totals of a problem.
type Traffic struct {
	Rows     int // that hold tokens, on all ranks
	MostRows int // on one rank, from the first zone to the end of the last
	// The bytes that must move: each token and each row, read or written once.
	DispatchBytes, CombineBytes int
}

// Traffic routes every token to count them.
func (p *Problem) Traffic() (total Traffic) {
	used, tokens, sent := make([]int, p.Ranks*p.zones()), 0, 0
	for sender := range p.Ranks {
		p.route(sender, func(t *token) {
			for k := range t.experts {
				if at, ok := p.placeOf(t, k); ok {
					used[at.rank*p.zones()+at.zone]++
					total.Rows++
				}
			}
			if tokens++; slices.Max(t.experts) >= 0 {
				sent++
			}
		})
	}
	for zones := range slices.Chunk(used, p.zones()) {
		rows := 0
		for _, n := range zones {
			rows += p.span(n)
		}
		total.MostRows = max(total.MostRows, rows)
	}
	plain := p.Hidden * p.Type.Size()
	total.DispatchBytes = sent*plain + total.Rows*(p.Hidden*p.Wire.Size()+4*p.scales())
	total.CombineBytes = (total.Rows + tokens) * plain
	return total
}
