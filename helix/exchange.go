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
	if failure != nil {
		s.refuse(purpose, failure)
		return failure
	}
	s.call = call.Call{Kind: call.Barrier, Purpose: purpose, Routing: call.AttentionRouting(batch, s.windows[0].Number())}
	switch {
	case s.geometry.Ranks == 1:
		return cmp.Or(s.comm.Err(), s.merge(stream, s.outbox(batch), batch))
	case s.medium == AllToAll:
		return s.sendAndMerge(ctx, stream, batch)
	case s.onGPU != nil:
		return s.onGPU.Exchange(ctx, s.comm, stream, &s.call, &s.result, s.outbox(batch), batch)
	}
	return s.mergeFromPeers(ctx, batch)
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

func (s *state) sendAndMerge(ctx context.Context, stream *gpu.Stream, batch int) error {
	sent := s.outbox(batch)
	received := s.windows[1].Buffer().Slice(0, sent.Count)
	s.call.Kind, s.call.Dst, s.call.Src = call.AllToAll, received, sent
	if err := s.comm.Do(ctx, stream, &s.call); err != nil {
		return err
	}
	return s.merge(stream, received, batch)
}

// mergeFromPeers is Windows on the host. Calls alternate between two windows, since a rank that has passed
// one's barrier knows that all have read the messages of the call before.
func (s *state) mergeFromPeers(ctx context.Context, batch int) error {
	window, rank, words := s.windows[s.turns%2], s.geometry.Rank, s.geometry.Message(batch).Words
	if err := s.comm.Do(ctx, nil, &s.call); err != nil {
		return err
	}
	s.turns++
	for peer := range s.inbox {
		s.inbox[peer] = window.Part(peer).Slice(rank*words, (rank+1)*words)
	}
	if batch > 0 {
		s.onHost.MergeMessages(&s.result, s.inbox, batch)
	}
	return nil
}
