package moe

import (
	"math"
	"slices"
	"testing"

	"github.com/tutti/tutti/internal/dtype"
)

func problem(routing Routing) Problem {
	return Problem{
		Ranks: 4, Experts: 64, TopK: 4, Hidden: 37, MaxTokens: 200, Type: dtype.BFloat16, Wire: dtype.BFloat16,
		ByExpert: true, Alignment: 1, Routing: routing,
	}
}

// loads returns each expert's tokens, and how many choices are -1.
func loads(t *testing.T, p Problem) (load []int, gaps int) {
	load = make([]int, p.Experts)
	for sender := range p.Ranks {
		p.route(sender, func(token *token) {
			for k, expert := range token.experts {
				if expert < 0 {
					gaps++
				} else if load[expert]++; slices.Contains(token.experts[:k], expert) {
					t.Fatalf("%+v: a token chooses %v", p, token.experts)
				}
			}
		})
	}
	return load, gaps
}

func TestRoutings(t *testing.T) {
	const mean = 4 * 200 * 4 / 64
	if load, gaps := loads(t, problem(Random)); slices.Min(load) < mean/2 || slices.Max(load) > 2*mean || gaps > 0 {
		t.Errorf("random loads are %v, with %d gaps", load, gaps)
	}
	if load, _ := loads(t, problem(Skewed)); load[0] < 8*mean || slices.Min(load) == 0 {
		t.Errorf("skewed loads are %v", load)
	}
	if load, gaps := loads(t, problem(One)); load[0] != 4*200 || gaps != 4*200*3 {
		t.Errorf("loads for one expert are %v, with %d gaps", load, gaps)
	}
	p := problem(Skewed)
	p.TopK = p.Experts
	if load, _ := loads(t, p); slices.Min(load) != 4*200 {
		t.Errorf("loads are %v though every token chooses every expert", load)
	}
	p.Gaps = true
	if _, gaps := loads(t, p); gaps < 4*200*64/10 || gaps > 4*200*64/5 {
		t.Errorf("%d gaps", gaps)
	}
}

func TestUnevenTokens(t *testing.T) {
	p := problem(Random)
	p.Uneven = true
	if got := []int{p.Tokens(0), p.Tokens(1), p.Tokens(2), p.Tokens(3)}; got[0] != 200 || got[1] == got[2] || got[3] != 0 {
		t.Errorf("the ranks have %v tokens", got)
	}
}

// A misplaced element must show, so no run of channels may occur twice, in any token, answer or seed.
func TestNoValuesRepeat(t *testing.T) {
	const run = 8
	for _, typ := range []dtype.Type{dtype.BFloat16, dtype.Float16, dtype.Float32} {
		p, seen := problem(Random), map[string]bool{}
		p.Type, p.MaxTokens = typ, 10
		row := make([]byte, p.Hidden*typ.Size())
		for p.Seed = range 2 {
			for rank := range p.Ranks {
				r := p.Rank(rank)
				for i := range p.MaxTokens + r.offsets[p.zones()] {
					if i < p.MaxTokens {
						r.Tokens().Row(i, row)
					} else {
						r.Answers().Row(i-p.MaxTokens, row)
					}
					for first := range p.Hidden - run + 1 {
						key := string(row[first*typ.Size():][:run*typ.Size()])
						if seen[key] {
							t.Fatalf("%v: channels from %d of row %d on rank %d occur twice", typ, first, i, rank)
						}
						seen[key] = true
					}
				}
			}
		}
	}
}

// float32 has 24 bits, of which the number of terms takes 10 and a weight 4.
func TestAnyOrderLeavesRoomForSums(t *testing.T) {
	for _, typ := range []dtype.Type{dtype.BFloat16, dtype.Float16, dtype.Float32} {
		p := problem(Random)
		p.Type, p.AnyOrder = typ, true
		r := p.Rank(1)
		for _, token := range r.own {
			for k, x := range r.valuesOf(&token, 3) {
				if units := math.Abs(float64(x*token.weights[k%p.TopK])) * (1 << 12); units != math.Trunc(units) || units >= 1<<13 || units == 0 {
					t.Fatalf("%v: %v times %v has too many bits", typ, x, token.weights[k%p.TopK])
				}
			}
		}
	}
}

// Buffers are sized before it is known whether the ranks span hosts.
func TestAnyOrderKeepsTheRouting(t *testing.T) {
	p := problem(Skewed)
	before, _ := loads(t, p)
	p.AnyOrder = true
	if after, _ := loads(t, p); !slices.Equal(before, after) {
		t.Errorf("loads changed from %v to %v", before, after)
	}
}
