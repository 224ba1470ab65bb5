package gpu

import (
	"context"

	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/span"
)

// A site is the span.Site of a GPU collective. The host's first rank has the engine make the moves of
// all, so on the other ranks it has no pad and does nothing.
type site struct {
	pad    *pad
	errand *errand
	moves  []wire.Move
}

func (p *proxy) collective(e *errand) (err error) {
	s := &p.site
	if s.pad == nil && p.roster.Rank == p.roster.Local[0] {
		if s.pad, err = p.pads.create(span.StagingBytes); err != nil {
			return err
		}
	}
	s.errand = e
	return p.span.RunAt(e.ctx, &e.call, s)
}

func (s *site) Staging() []byte { return s.pad.memory }

func (s *site) Start(_ context.Context, deliveries, fetches []span.Move, how dtype.Reduction) error {
	if s.pad == nil || len(deliveries)+len(fetches) == 0 {
		return nil
	}
	s.moves = s.moves[:0]
	s.add(deliveries, false)
	s.add(fetches, true)
	s.pad.start(s.errand, s.moves, how)
	return nil
}

func (s *site) add(moves []span.Move, fetch bool) {
	for _, m := range moves {
		if m.Rank == span.AllRanks {
			m.Rank = wire.AllRanks
		}
		s.moves = append(s.moves, wire.Move{
			Rank: int32(m.Rank), Buffer: uint16(m.Buffer), Fetch: fetch, Offset: uint64(m.Offset), At: uint32(m.At), Bytes: uint32(m.Bytes),
		})
	}
}

func (s *site) Wait(ctx context.Context) error {
	if s.pad == nil {
		return nil
	}
	return s.pad.wait(ctx)
}
