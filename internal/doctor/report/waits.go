package report

import (
	"cmp"
	"math"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// distances returns a function that tells how many waits lie between a rank and the root of the trouble.
func distances(d *evidence.Diagnosis) func(rank int) int {
	boxes, homes := findBoxes(d)
	measureDepths(boxes, homes)
	return func(rank int) int {
		if home := homes[rank]; home != nil {
			return home.depth
		}
		return math.MaxInt
	}
}

// nearestWaits returns the waits with those nearest to the root first.
func nearestWaits(d *evidence.Diagnosis) []evidence.Wait {
	distance := distances(d)
	nearest := func(w evidence.Wait) int { return slices.Min(append(each(w.Waiting, distance), math.MaxInt)) }
	return slices.SortedStableFunc(slices.Values(d.Waits), func(a, b evidence.Wait) int { return cmp.Compare(nearest(a), nearest(b)) })
}

// findBoxes makes a box of the ranks whose first wait is the same, with culprits apart, and boxes
// of those that are awaited and wait for nobody.
func findBoxes(d *evidence.Diagnosis) (boxes []*box, homes map[int]*box) {
	type key struct {
		wait    *evidence.Wait
		culprit bool
	}
	culprits := map[int]bool{}
	for _, culprit := range d.Culprits {
		culprits[culprit.Rank] = true
	}
	homes = map[int]*box{}
	boxFor := remember(func(k key) *box {
		boxes = append(boxes, &box{Culprit: k.culprit})
		return boxes[len(boxes)-1]
	})
	settle := func(rank int, wait *evidence.Wait) *box {
		if homes[rank] == nil {
			homes[rank] = boxFor(key{wait, culprits[rank]})
			homes[rank].ranks = append(homes[rank].ranks, rank)
		}
		return homes[rank]
	}
	for i := range d.Waits {
		wait := &d.Waits[i]
		for _, rank := range wait.Waiting {
			if b := settle(rank, wait); len(b.waits) == 0 || b.waits[len(b.waits)-1] != wait {
				b.waits = append(b.waits, wait)
			}
		}
	}
	for _, wait := range d.Waits {
		for _, rank := range wait.Awaited {
			settle(rank, nil)
		}
	}
	return boxes, homes
}

// measureDepths finds each box's longest way to a culprit, or to ranks that wait for nobody. An arrow
// that would close a cycle does not count.
func measureDepths(boxes []*box, homes map[int]*box) {
	const unfinished = -1
	seen := map[*box]bool{}
	var visit func(b *box)
	visit = func(b *box) {
		if seen[b] || b.Culprit {
			return
		}
		seen[b], b.depth = true, unfinished
		depth := 0
		for _, wait := range b.waits {
			for _, rank := range wait.Awaited {
				visit(homes[rank])
				depth = max(depth, homes[rank].depth+1)
			}
		}
		b.depth = depth
	}
	for _, b := range boxes {
		visit(b)
	}
}
