package helix

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
)

// stampWords end each window. They hold the turn in which it was last written, on a cache line of their own.
const stampWords = 16

// outbox returns the place for this rank's messages in the call under way.
func (s *state) outbox(batch int) call.Buffer {
	return s.windows[s.turns%2].Buffer().Slice(0, s.geometry.Ranks*s.geometry.Message(batch).Words)
}

// exchange takes the messages in the outbox to their ranks, and merges them. If this rank could not
// write its own, it tells the others why.
func (s *state) exchange(ctx context.Context, stream *gpu.Stream, purpose call.Purpose, batch int, failure error) error {
	switch {
	case failure != nil:
		s.refuse(purpose, failure)
		return failure
	case s.geometry.Ranks == 1:
		return cmp.Or(s.comm.Err(), s.merge(stream, s.outbox(batch), batch))
	case s.medium == AllToAll:
		return s.sendAndMerge(ctx, stream, purpose, batch)
	case s.onGPU != nil:
		return s.onGPU.Exchange(ctx, s.comm, stream, purpose, &s.result, s.outbox(batch), batch)
	}
	return s.mergeFromPeers(ctx, purpose, batch)
}

func (s *state) refuse(purpose call.Purpose, reason error) {
	if s.geometry.Ranks > 1 {
		skipped := call.Call{Kind: call.Barrier, Purpose: purpose}
		_ = skipped.Check(s.geometry.Rank, s.geometry.Ranks)
		s.comm.Refuse(&skipped, reason)
	}
}

func (s *state) merge(stream *gpu.Stream, messages call.Buffer, batch int) error {
	if batch == 0 {
		return nil
	}
	return s.kernels.Merge(stream, &s.result, messages, batch)
}

func (s *state) mergeFromPeers(ctx context.Context, purpose call.Purpose, batch int) error {
	window, rank, words := s.windows[s.turns%2], s.geometry.Rank, s.geometry.Message(batch).Words
	dtype.Uint64.Store(stampOf(window.Buffer()), 0, s.turns+1)
	s.call = call.Call{Kind: call.Barrier, Purpose: purpose, Routing: uint32(batch)}
	if err := s.comm.Do(ctx, nil, &s.call); err != nil {
		return err
	}
	s.turns++
	for peer := range s.inbox {
		part := window.Part(peer)
		if dtype.Uint64.Load(stampOf(part), 0) != s.turns { // a barrier does not know its group
			return s.comm.Fail(s.otherGroup(purpose, peer))
		}
		s.inbox[peer] = part.Slice(rank*words, (rank+1)*words)
	}
	if batch > 0 {
		s.onHost.MergeMessages(&s.result, s.inbox, batch)
	}
	return nil
}

func stampOf(window call.Buffer) []byte {
	stamp := window.Slice(window.Count-stampWords, window.Count)
	return stamp.HostBytes()
}

func (s *state) otherGroup(purpose call.Purpose, peer int) error {
	own, other := s.comm.GlobalRank(), s.comm.GlobalRanks()[peer]
	return &tutti.MismatchError{
		Op: purpose.String(), Field: "group", Odd: []int{min(own, other), max(own, other)},
		Sides: []tutti.Side{{Ranks: []int{other}, Value: "another"}, {Ranks: []int{own}, Value: "one helix group"}},
	}
}

// An all-to-all compares only the types and counts of its ranks, so those stand for the call and its batch.
var wireTypes = map[call.Purpose]dtype.Type{call.Attend: dtype.Float32, call.MergeAttention: dtype.Uint32}

func (s *state) sendAndMerge(ctx context.Context, stream *gpu.Stream, purpose call.Purpose, batch int) error {
	sent := s.outbox(batch)
	received := s.windows[1].Buffer().Slice(0, sent.Count)
	s.call = call.Call{Kind: call.AllToAll, Dst: received, Src: sent}
	s.call.Dst.Type, s.call.Src.Type = wireTypes[purpose], wireTypes[purpose]
	if err := s.comm.Do(ctx, stream, &s.call); err != nil {
		return err
	}
	return s.merge(stream, received, batch)
}

// explain puts a mismatch of the group's all-to-all in the words of the other medium.
func (s *state) explain(err error) error {
	if err == nil || s.medium != AllToAll {
		return err
	}
	raw, ok := errors.AsType[*tutti.MismatchError](err)
	var number int
	if ok {
		_, failed := fmt.Sscanf(raw.Op, call.AllToAll.String()+" #%d", &number)
		ok = failed == nil
	}
	if !ok {
		return err
	}
	told := &tutti.MismatchError{Op: fmt.Sprintf("collective #%d", number), Odd: raw.Odd, Sides: slices.Clone(raw.Sides)}
	for i, side := range raw.Sides {
		if told.Field, told.Sides[i].Value = s.meaning(raw.Field, side.Value); told.Field == "" {
			return err // the all-to-all is the program's own
		}
	}
	return told
}

// meaning returns what a type or a count of the all-to-all stands for, or nothing.
func (s *state) meaning(field, value string) (string, string) {
	for purpose, t := range wireTypes {
		if field == "type" && value == t.String() {
			return "operation", purpose.String()
		}
	}
	var words int
	if _, err := fmt.Sscanf(value, "%d elements", &words); field == "count" && err == nil {
		if batch, ok := sort.Find(s.geometry.MaxBatch+1, func(batch int) int { return words - s.geometry.Message(batch).Words }); ok {
			return "batch", fmt.Sprint("a batch of ", batch)
		}
	}
	return "", ""
}
