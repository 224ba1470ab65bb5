package ep

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep/internal/routing"
	"github.com/tutti/tutti/internal/gpu"
)

// masking is the state of a group that goes on without the ranks that it loses.
type masking struct {
	steps    int64 // begun
	topology *routing.Topology
	masked   []int // in the last step, which may have ended before the topology changed

	// Abort may come while a staged call replaces the group's communicator.
	mu                  sync.Mutex
	recovering, aborted bool

	// A routing that is made again would be counted again.
	loadBefore, loadAfter, repeated []int64
}

func newMasking(g *routing.Geometry) *masking {
	return &masking{loadBefore: make([]int64, g.Experts), loadAfter: make([]int64, g.Experts), repeated: make([]int64, g.Experts)}
}

// Masked returns the ranks that have been left out, ascending, as ranks of the communicator that
// the group was made from. All ranks that remain leave them out from the same call on.
//
// A masked rank sends no tokens, and its experts add nothing to a sum; weights are not renormalised.
// If it is lost after a routing, the rows that it had there are dispatched as zeros, with weight 0.
func (g *Group) Masked() []int {
	if g.staging.drain(); g.masking == nil {
		return nil
	}
	return slices.Clone(g.masking.masked)
}

func (m *masking) noteMasked() {
	m.masked = m.masked[:0]
	for rank := range m.topology.Peer {
		if m.topology.Masked(rank) {
			m.masked = append(m.masked, rank)
		}
	}
}

func (m *masking) discount(load []int64) {
	for expert, tokens := range m.repeated {
		load[expert] -= tokens
	}
}

// makeMasked makes a step again and again, until no rank is lost during it.
//
// A loss can fail a step on some ranks and not on others, who then move on and cannot make it again.
// So a step ends with a barrier: if any rank has passed that, all have their results.
func (g *Group) makeMasked(ctx context.Context, stream *gpu.Stream, s *routing.Step) error {
	m := g.masking
	m.steps++
	for {
		if m.noteMasked(); s.Routes {
			if err := g.mover.Load(m.loadBefore); err != nil {
				return g.refuse(s, err)
			}
		}
		err := g.attempt(ctx, cmp.Or(stream, g.own), s)
		passed := err == nil
		for isLoss(err) {
			if err := g.regroup(ctx); err != nil {
				return err
			}
			var steps []int64
			steps, err = g.comm.Gather(ctx, m.steps)
			passed = slices.Max(steps) > m.steps
		}
		if err != nil {
			return err
		}
		if fault := g.claimFault(s.Table); passed {
			return fault
		}
		if err := g.uncount(s); err != nil {
			return err
		}
	}
}

func (g *Group) attempt(ctx context.Context, stream *gpu.Stream, s *routing.Step) error {
	err := g.mover.Run(ctx, stream, s)
	if stream != nil {
		err = g.comm.Await(ctx, stream, err)
	}
	if err != nil {
		return err
	}
	barrier := s.Barrier()
	return g.comm.Do(ctx, nil, &barrier)
}

func isLoss(err error) bool {
	peer, ok := errors.AsType[*tutti.PeerError](err)
	return ok && !peer.Refused
}

// unlessMasked drops a failure that the next call would get over.
func (g *Group) unlessMasked(err error) error {
	if g.masking != nil && isLoss(err) {
		return nil
	}
	return err
}

// regroup goes on with the ranks that are left.
func (g *Group) regroup(ctx context.Context) error {
	m := g.masking
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.aborted {
		return tutti.ErrAborted
	}
	m.recovering = true
	m.mu.Unlock()
	next, err := g.comm.Recover(ctx)
	m.mu.Lock()
	if m.recovering = false; err != nil {
		return err
	}
	g.comm = next
	if err = g.connect(); err != nil || m.aborted {
		g.comm.Revoke() // so the others mask this rank too
	}
	return err
}

// uncount takes back what a failed attempt has added to the load.
func (g *Group) uncount(s *routing.Step) error {
	m := g.masking
	if !s.Routes {
		return nil
	}
	err := g.mover.Load(m.loadAfter)
	for expert := range m.repeated {
		m.repeated[expert] += m.loadAfter[expert] - m.loadBefore[expert]
	}
	return err
}
