package helix

import (
	"cmp"
	"context"

	"github.com/tutti/tutti/internal/call"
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

func (s *state) sendAndMerge(ctx context.Context, stream *gpu.Stream, purpose call.Purpose, batch int) error {
	sent := s.outbox(batch)
	received := s.windows[1].Buffer().Slice(0, sent.Count)
	s.call = call.Call{Kind: call.AllToAll, Dst: received, Src: sent, Purpose: purpose, Routing: uint32(batch)}
	if err := s.comm.Do(ctx, stream, &s.call); err != nil {
		return err
	}
	return s.merge(stream, received, batch)
}
