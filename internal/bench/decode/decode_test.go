package decode

import (
	"math"
	"slices"
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/ranktest"
)

func tiny() Problem {
	return Problem{Config: helix.Config{Heads: 4, KVHeads: 2, HeadSize: 8, Type: tutti.TypeFloat32, PageTokens: 2}, Lengths: []int{0, 5}}
}

func TestTheReferenceIsSoftmaxOfTheInputs(t *testing.T) {
	p := tiny()
	newKeys, newValues := p.Tokens(5)
	queries, keys, values := tutti.HostSlice[float32](p.Queries()), tutti.HostSlice[float32](newKeys), tutti.HostSlice[float32](newValues)
	for head, row := range p.Attend(1, 0, 4, nil) {
		var sum, first float64
		for token := range 5 {
			var score float64
			at := ((5+token)*2 + head/2) * 8
			for d := range 8 {
				score += float64(queries[(4+head)*8+d]) * float64(keys[at+d])
			}
			weight := math.Exp(score / math.Sqrt(8))
			sum, first = sum+weight, first+weight*float64(values[at])
		}
		if !(math.Abs(row.Output[0]-first/sum)+math.Abs(row.LogSumExp()-math.Log(sum)) < 1e-14) {
			t.Errorf("head %d has %v and %v, want %v and %v", head, row.Output[0], row.LogSumExp(), first/sum, math.Log(sum))
		}
	}
}

func TestCompareAllowsNoWrongElement(t *testing.T) {
	rows := tiny().Reference(0, 1)
	var right []float32 // the outputs, and then the logarithms
	for _, row := range rows {
		for _, x := range row.Output {
			right = append(right, float32(x))
		}
	}
	for _, row := range rows {
		right = append(right, float32(row.LogSumExp()))
	}
	compare := func(all []float32) error {
		return Compare(helix.Result{Output: tutti.Host(all[:64]), LogSumExp: tutti.Host(all[64:])}, rows, tutti.TypeFloat32)
	}
	ranktest.Must(0, compare(right))(t)
	for i, x := range right {
		for _, wrong := range []float32{max(x, -100) + 1e-5, float32(math.NaN()), float32(math.Inf(1))} {
			if all := slices.Replace(slices.Clone(right), i, i+1, wrong); compare(all) == nil {
				t.Errorf("element %d passes as %v, though it is %v", i, wrong, x)
			}
		}
	}
	if compare(right[:70]) == nil {
		t.Error("a short result passes")
	}
}
