package helix

import (
	"context"
	"sync/atomic"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/transport/shm"
)

// This is Windows on the host. A call is a turn: each rank writes its messages, all pass one barrier, and each
// merges from the others' windows. Turns alternate between two windows, since a rank that has passed
// a barrier knows that all have read the turn before.
//
// Each rank's part ends with the number of its latest turn there. That shows what a barrier cannot: whether the
// others are in the same group.
const stampWords = 16

func stampOf(w *core.Window, rank int) *atomic.Uint64 {
	part := w.Part(rank)
	stamp := part.Slice(part.Count-stampWords, part.Count)
	return &shm.View[atomic.Uint64](stamp.HostBytes(), 1)[0]
}

func (s *state) mergeFromPeers(ctx context.Context, purpose call.Purpose, batch int) error {
	window, rank, words := s.windows[s.turns%2], s.geometry.Rank, s.geometry.Message(batch).Words
	stampOf(window, rank).Store(s.turns + 1)
	s.call = call.Call{Kind: call.Barrier, Purpose: purpose, Routing: uint32(batch)}
	if err := s.comm.Do(ctx, nil, &s.call); err != nil {
		return err
	}
	s.turns++
	for peer, other := range s.comm.GlobalRanks() {
		if own := s.comm.GlobalRank(); stampOf(window, peer).Load() != s.turns {
			return s.comm.Fail(&tutti.MismatchError{
				Op: purpose.String(), Field: "group", Odd: []int{min(own, other), max(own, other)},
				Sides: []tutti.Side{{Ranks: []int{other}, Value: "another"}, {Ranks: []int{own}, Value: "one helix group"}},
			})
		}
		s.inbox[peer] = window.Part(peer).Slice(rank*words, (rank+1)*words)
	}
	if batch > 0 {
		s.onHost.MergeMessages(&s.result, s.inbox, batch)
	}
	return nil
}
