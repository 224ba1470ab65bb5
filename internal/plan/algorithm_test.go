package plan

import (
	"iter"
	"strings"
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
	case !c.hasRoot():
		return []int{0}
	case ranks <= 17:
		return rotation(ranks, 0)
	default:
		return []int{0, ranks / 3, ranks - 1}
	}
}

func TestEveryAlgorithmIsCorrect(t *testing.T) {
	t.Parallel()
	for c, a := range everyAlgorithm() {
		for ranks := 1; ranks <= mostRanksTested; ranks++ {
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

func TestDoubleTreesTakeAnyChunks(t *testing.T) {
	for ranks := 1; ranks <= 20; ranks++ {
		for _, chunks := range []int{1, 3, 8} {
			if err := Check(DoubleTreeAllReduce(ranks, chunks)); err != nil {
				t.Errorf("%d chunks: %v", chunks, err)
			}
		}
	}
}

// A connection outlives its call, so what counts is a rank's peers over all plans and all roots.
func TestConnectionsGrowLogarithmically(t *testing.T) {
	t.Parallel()
	for _, ranks := range []int{64, 100, 255} {
		peers := make([]map[int]bool, ranks)
		for rank := range peers {
			peers[rank] = map[int]bool{}
		}
		for c, a := range everyAlgorithm() {
			for root := 0; a != Pairwise && a != Direct && root < ranks && (root == 0 || c.hasRoot()); root++ {
				for _, channel := range Build(c, a, ranks, root).Channels {
					for _, phase := range channel.Phases {
						for edge := range phase.Edges() {
							from, to := channel.Order[edge.From], channel.Order[edge.To]
							peers[from][to], peers[to][from] = true, true
						}
					}
				}
			}
		}
		for rank, set := range peers {
			// Each power of two ahead and behind, and a parent in each tree that may lie elsewhere.
			if limit := 2*ceilLog(ranks) + 2; len(set) == 0 || len(set) > limit {
				t.Errorf("rank %d of %d has %d peers, want 1 to %d", rank, ranks, len(set), limit)
			}
		}
	}
}

func TestParseAlgorithm(t *testing.T) {
	for text, want := range map[string]Algorithm{
		"": Auto, "auto": Auto, "ring": Ring, "doubling": Doubling, "halving": Halving,
		"Tree": Tree, "BRUCK": Bruck, "pairwise": Pairwise, "direct": Direct,
	} {
		if got, err := ParseAlgorithm(text); got != want || err != nil || text != "" && !strings.EqualFold(got.String(), text) {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	if _, err := ParseAlgorithm("rings"); err == nil || !strings.Contains(err.Error(), `"rings": use one of auto, ring, `) {
		t.Errorf("got %v, want an error that lists the names", err)
	}
}
