package span

import (
	"context"
	"sync"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/host"
	"github.com/tutti/tutti/internal/plan"
)

// maxAsked ranks are asked one by one, which takes a connection each. More are asked through the overlay.
const maxAsked = 4

// Bulletins returns those of some ranks, with nil for any that does not answer. With suspect it also
// does to them what roster.Suspect does. It touches no shared memory, and may race with Close.
func (e *Engine) Bulletins(ctx context.Context, ranks []int, suspect bool) [][]byte {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	q, bulletins := question{Topic: aboutWaits}, make([][]byte, len(ranks))
	if suspect {
		q.Topic = aboutSuspicion
	}
	if len(ranks) > maxAsked {
		all := e.news.node.AskAll(ctx, q.encode())
		for i, rank := range ranks {
			bulletins[i] = all[rank]
		}
		return bulletins
	}
	var asking sync.WaitGroup
	for i, rank := range ranks {
		asking.Go(func() { bulletins[i], _ = e.news.node.Ask(ctx, rank, q.encode()) })
	}
	asking.Wait()
	return bulletins
}

// Relayed returns the transfers that carry GPU memory to other hosts.
func (e *Engine) Relayed() *host.Transfers { return e.onGPU().transfers }

// Algorithm names the one that the leaders will use for a collective, for the debug log. The lengths of
// a variable-count call are not known yet, so it counts as long.
func (e *Engine) Algorithm(s call.Signature) string {
	c, collective, nbytes := e.onHost.Collectives, plans[s.Kind], s.BlockBytes()
	override := c.wire.override
	switch {
	case s.Kind == call.Barrier:
		nbytes = 0
	case s.Kind == call.AllToAllV || (s.Kind == call.AllToAll && !c.hosts.even):
		override = plan.Pairwise
	case s.Kind == call.AllGatherV:
		nbytes = roundBytes
	case s.Kind == call.AllToAll:
		nbytes *= len(c.hosts.hostOf) * c.hosts.widest
	case s.Kind != call.AllReduce && s.Kind != call.Reduce && s.Kind != call.Broadcast:
		nbytes *= len(c.hosts.ranks) * c.hosts.widest
	}
	if s.Memory != call.Host || !c.hosts.flat() || scalesInputs(s) {
		nbytes = min(nbytes, roundBytes)
	}
	return plan.Choose(plan.TCP(), collective, len(c.hosts.ranks), nbytes, override).String()
}
