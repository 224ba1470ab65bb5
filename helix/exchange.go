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
