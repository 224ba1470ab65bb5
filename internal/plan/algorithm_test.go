package plan

import (
	"iter"
	"testing"
)

// everyAlgorithm yields each collective with each algorithm that serves it.
func everyAlgorithm() iter.Seq2[Collective, Algorithm] {
	return func(yield func(Collective, Algorithm) bool) {
		for c, algorithms := range served {
			for _, a := range algorithms {
				if !yield(Collective(c), a) {
					return
				}
			}
		}
	}
}

// rootsOf returns every root of a few ranks, and some of many.
func rootsOf(c Collective, ranks int) []int {
	switch {
	case c != Broadcast && c != Reduce && c != Gather && c != Scatter:
		return []int{0}
	case ranks <= 17:
		return rotation(ranks, 0)
	default:
		return []int{0, ranks / 3, ranks - 1}
	}
}

func TestEveryAlgorithmIsCorrect(t *testing.T) {
	for c, a := range everyAlgorithm() {
		for ranks := 1; ranks <= MaxCheckedRanks; ranks++ {
			for _, root := range rootsOf(c, ranks) {
				p := Build(c, a, ranks, root)
				if p.Collective != c || p.Ranks != ranks || p.Root != root {
					t.Fatalf("%v by %v on %d ranks, root %d: got %v on %d ranks, root %d", c, a, ranks, root, p.Collective, p.Ranks, p.Root)
				}
				if err := Check(p); err != nil {
					t.Fatalf("%v, root %d: %v", a, root, err)
				}
			}
		}
	}
}
