package lanekit

import (
	"math/rand/v2"
	"testing"
)

func TestQueueMatchesSlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var q Queue[int]
	var want []int
	for step := range 2000 {
		if len(want) > 0 && random.IntN(100) < 47 {
			q.Pop()
			want = want[1:]
		} else if item := q.Push(); *item == 0 {
			*item = step + 1
			want = append(want, step+1)
		} else {
			t.Fatalf("step %d: a new item is %d", step, *item)
		}
		if q.Len() != len(want) {
			t.Fatalf("step %d: the length is %d, want %d", step, q.Len(), len(want))
		}
		for i, item := range want {
			if *q.At(i) != item {
				t.Fatalf("step %d: item %d is %d, want %d", step, i, *q.At(i), item)
			}
		}
	}
}
