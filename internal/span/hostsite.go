package span

import (
	"context"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
)

// A hostSite has its staging in the host's shared memory, so each rank makes its own moves.
type hostSite struct {
	*Collectives
	staging []byte
}

func (s *hostSite) Staging() []byte { return s.staging }

func (s *hostSite) Start(ctx context.Context, deliveries, fetches []Move, how dtype.Reduction) error {
	k, me := &s.call, s.wire.roster.Rank
	for _, m := range deliveries {
		if m.Rank == me || m.Rank == AllRanks {
			copy(m.in(&k.Dst, k.Dsts), s.staging[m.At:])
		}
	}
	scalar := k.Scalar
	if how.Scalars != nil {
		scalar = how.Scalars[s.hosts.place]
	}
	for _, m := range fetches {
		switch dst := s.staging[m.At:][:m.Bytes]; m.Rank {
		case me:
			copy(dst, m.in(&k.Src, k.Srcs))
		case AllRanks:
			if !s.hosts.leads() {
				dst = nil
			}
			if err := s.local.ReduceToFirst(ctx, s.wire.subject, dst, m.in(&k.Src, k.Srcs), how.Op, scalar); err != nil {
				return err
			}
		}
	}
	return nil
}

// Wait shows each rank the others' moves, and the leader's exchange.
func (s *hostSite) Wait(ctx context.Context) error {
	if err := s.wire.roster.Err(); err != nil { // a step that has failed must not be followed by another
		return err
	}
	return s.local.Meet(ctx, s.wire.subject)
}

// in returns the move's range of a call's buffer, or of one in its list.
func (m Move) in(one *call.Buffer, list []call.Buffer) []byte {
	if len(list) > 0 {
		one = &list[m.Buffer]
	}
	return one.HostBytes()[m.Offset:][:m.Bytes]
}
