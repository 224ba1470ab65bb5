package span

import "slices"

// A layout says which ranks are on which host.
type layout struct {
	hostOf []int
	ranks  [][]int // by host, ascending
	here   int     // this rank's host
	place  int     // this rank's, among those of its host
	widest int     // the most ranks that a host has
	even   bool    // all hosts have that many
}

func newLayout(hostOf []int, rank int) *layout {
	l := &layout{hostOf: hostOf, ranks: make([][]int, slices.Max(hostOf)+1), here: hostOf[rank]}
	for rank, host := range hostOf {
		l.ranks[host] = append(l.ranks[host], rank)
		l.widest = max(l.widest, len(l.ranks[host]))
	}
	l.place, l.even = slices.Index(l.local(), rank), l.widest*len(l.ranks) == len(hostOf)
	return l
}

func (l *layout) local() []int { return l.ranks[l.here] }
func (l *layout) leads() bool  { return l.place == 0 }

// flat reports whether every rank is a host of its own, and so has that host's number.
func (l *layout) flat() bool { return l.widest == 1 }
