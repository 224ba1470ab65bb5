package blocks

import (
	"math"
	"slices"
	"testing"
)

func TestFirstOutsideFindsEveryBadPick(t *testing.T) {
	for _, blocks := range []uint64{1, 5, 1 << 31} {
		for _, bad := range []int32{-1, math.MinInt32, int32(blocks), math.MaxInt32} {
			for at := range 19 {
				picks, want := slices.Repeat([]int32{int32(blocks - 1)}, 19), at
				if picks[at] = bad; bad >= 0 && uint64(bad) < blocks {
					want = -1
				}
				if got := FirstOutside(picks, blocks); got != want {
					t.Fatalf("%v of %d blocks: got %d, want %d", picks, blocks, got, want)
				}
			}
		}
	}
}

func TestACursorMergesNeighboursOfOneMemory(t *testing.T) {
	s := Side{Runs: []Run{{Bytes: 4, Stride: 4, Count: 3}, {Offset: 12, Bytes: 4, Stride: 8, Count: 2, First: 3}, {Memory: 1, Offset: 24, Bytes: 4, Stride: 4, Count: 1, First: 5}}}
	for _, c := range []struct {
		picks []int32
		want  []Piece
	}{
		{nil, []Piece{{0, 0, 10}, {0, 10, 6}, {0, 20, 4}, {1, 24, 4}}},
		{[]int32{2, 3, 4, 5, 0, 99}, []Piece{{0, 8, 8}, {0, 20, 4}, {1, 24, 4}, {0, 0, 4}, {1, 24, 4}}},
	} {
		s.Picks = c.picks
		var got []Piece
		for cursor := s.Start(); cursor.Available(1) > 0; {
			got = append(got, cursor.Next(10))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("picks %v: got %v, want %v", c.picks, got, c.want)
		}
	}
}
