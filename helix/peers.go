package helix

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/transport/shm"
)

// This is Windows on the host. A call is a turn: each rank writes its messages, all pass one barrier, and each
// merges from the others' windows. Turns alternate between two windows, since a rank that has passed
// a barrier knows that all have read the turn before.
//
// Each rank's part ends with a stamp, which only it stores. It shows what a barrier cannot: that the others
// are in the same group, and whether they have closed it or are still reading.
const (
	stampWords = 16

	stampClosed = 0 // as a closed window reads
	stampNew    = 1

	// readersWait bounds the wait of Close for a rank that has stalled in its merge. That rank then gets an error.
	readersWait = 10 * time.Second
)

func stampWritten(turn uint64) uint64 { return 2 * turn }
func stampMerged(turn uint64) uint64  { return 2*turn + 1 }

func stampOf(w *core.Window, rank int) *atomic.Uint64 {
	part := w.Part(rank)
	stamp := part.Slice(part.Count-stampWords, part.Count)
	return &shm.View[atomic.Uint64](stamp.HostBytes(), 1)[0]
}

func (s *state) readsPeers() bool {
	return s.onHost != nil && s.medium == Windows && s.windows[1] != nil
}

func (s *state) setStamps(value uint64) {
	for _, w := range s.windows {
		stampOf(w, s.geometry.Rank).Store(value)
	}
}

func (s *state) mergeFromPeers(ctx context.Context, purpose call.Purpose, batch int) error {
	window, rank, words := s.windows[s.turns%2], s.geometry.Rank, s.geometry.Message(batch).Words
	stampOf(window, rank).Store(stampWritten(s.turns + 1))
	s.call = call.Call{Kind: call.Barrier, Purpose: purpose, Routing: uint32(batch)}
	if err := s.comm.Do(ctx, nil, &s.call); err != nil {
		return err
	}
	s.turns++
	for peer := range s.inbox {
		s.inbox[peer] = window.Part(peer).Slice(rank*words, (rank+1)*words)
	}
	err := s.checkStamps(window, purpose)
	if err == nil && batch > 0 {
		s.onHost.MergeMessages(&s.result, s.inbox, batch)
		err = s.checkStamps(window, purpose)
	}
	stampOf(window, rank).Store(stampMerged(s.turns))
	return err
}

// checkStamps fails the communicator unless every rank's part holds the messages of this turn.
func (s *state) checkStamps(window *core.Window, purpose call.Purpose) error {
	own := s.comm.GlobalRank()
	for peer, other := range s.comm.GlobalRanks() {
		switch stampOf(window, peer).Load() {
		case stampWritten(s.turns), stampMerged(s.turns):
		case stampClosed:
			return s.comm.Fail(&tutti.PeerError{
				Peer: other, Op: purpose.String(), Cause: "closed the group before its partial results were read", Remedy: "check that rank's log",
			})
		default:
			return s.comm.Fail(&tutti.MismatchError{
				Op: purpose.String(), Field: "group", Odd: []int{min(own, other), max(own, other)},
				Sides: []tutti.Side{{Ranks: []int{other}, Value: "another"}, {Ranks: []int{own}, Value: "one helix group"}},
			})
		}
	}
	return nil
}

// awaitReaders comes before closing the windows, which takes the last turn's messages from the other ranks too.
// They have all reached its barrier, so they need nothing more to finish.
func (s *state) awaitReaders() error {
	defer s.setStamps(stampClosed)
	if s.turns == 0 {
		return nil
	}
	last, start := s.windows[(s.turns-1)%2], time.Now()
	for peer := range s.inbox {
		for stampOf(last, peer).Load() == stampWritten(s.turns) && time.Since(start) < readersWait {
			if err := s.comm.Err(); err != nil && !errors.Is(err, tutti.ErrClosed) {
				return err
			}
			time.Sleep(50 * time.Microsecond)
		}
	}
	return nil
}
