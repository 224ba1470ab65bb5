package plan

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
)

// scattered places ranks on hosts at random, with at least one on each.
func scattered(random *rand.Rand, ranks, hosts int) []int {
	hostOf := hostsOf(ranks, func(rank int) int {
		if rank < hosts {
			return rank
		}
		return random.IntN(hosts)
	})
	random.Shuffle(ranks, func(i, j int) { hostOf[i], hostOf[j] = hostOf[j], hostOf[i] })
	return hostOf
}

func checkHierarchies(t *testing.T, hostOf []int, hosts int, roots []int) {
	t.Helper()
	for c, a := range everyAlgorithm() {
		for i, root := range roots {
			if c == AllToAll || i > 0 && !c.hasRoot() {
				break
			}
			p := Hierarchical(hostOf, Build(c, a, hosts, hostOf[root]), root)
			if err := Check(p); err != nil {
				t.Fatalf("%v, hosts %v, root %d: %v", a, hostOf, root, err)
			}
			if err := checkLocality(p, hostOf); err != nil {
				t.Fatalf("%v by %v, hosts %v, root %d: %v", c, a, hostOf, root, err)
			}
		}
	}
}

// checkLocality requires that local phases stay within hosts, and that the others join first ranks.
func checkLocality(p Plan, hostOf []int) error {
	first := map[int]int{}
	for rank := len(hostOf) - 1; rank >= 0; rank-- {
		first[hostOf[rank]] = rank
	}
	for _, channel := range p.Channels {
		for i, phase := range channel.Phases {
			for edge := range phase.Edges() {
				from, to := channel.Order[edge.From], channel.Order[edge.To]
				leaders := first[hostOf[from]] == from && first[hostOf[to]] == to
				if phase.Local != (hostOf[from] == hostOf[to]) || !phase.Local && !leaders {
					return fmt.Errorf("phase %d (local: %t) joins ranks %d and %d", i, phase.Local, from, to)
				}
			}
		}
	}
	return nil
}

func TestHierarchiesAreCorrect(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for ranks := 1; ranks <= mostRanksTested; ranks++ {
		hosts := 1 + random.IntN(ranks)
		checkHierarchies(t, scattered(random, ranks, hosts), hosts, []int{random.IntN(ranks)})
	}
	checkHierarchies(t, hostsOf(64, func(rank int) int { return rank / 8 }), 8, []int{0, 13})
}

func TestSmallHierarchiesTakeAnyPlacementAndRoot(t *testing.T) {
	t.Parallel()
	// Hosts are numbered in order of their first ranks, which gives each partition of the ranks once.
	var grow func(hostOf []int, hosts int)
	grow = func(hostOf []int, hosts int) {
		checkHierarchies(t, hostOf, hosts, rotation(len(hostOf), 0))
		for host := 0; host <= hosts && len(hostOf) < 5; host++ {
			grow(append(hostOf, host), max(hosts, host+1))
		}
	}
	grow([]int{0}, 1)
}

func TestLeadersReduceInOrderOfRanks(t *testing.T) {
	got := describe(Hierarchical([]int{0, 1, 0, 1, 0}, DoublingAllReduce(2), 0).Schedule(0))
	want := []string{
		"local own+2 0i; local own+4 0",
		"to 1 0; own+1 0b",
		"local to 2 0; local to 4 0",
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestMisusePanicsWithItsCause(t *testing.T) {
	for want, misuse := range map[string]func(){
		"no hierarchical form":          func() { Hierarchical([]int{0, 1}, PairwiseAllToAll(2), 0) },
		"rank 1 is on host 2":           func() { Hierarchical([]int{0, 2}, DoublingAllReduce(2), 0) },
		"host 1 has no rank":            func() { Hierarchical([]int{0, 2}, DoublingAllReduce(3), 0) },
		"rank 2, is not on the root":    func() { Hierarchical([]int{0, 0, 1}, BinomialReduce(2, 0), 2) },
		"ring does not serve barrier":   func() { Build(Barrier, Ring, 2, 0) },
		"auto does not serve broadcast": func() { Build(Broadcast, Auto, 2, 0) },
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("got %q, want a panic with %q", got, want)
				}
			}()
			misuse()
		}()
	}
}
