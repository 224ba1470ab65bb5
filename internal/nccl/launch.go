package nccl

import (
	"cmp"
	"context"
	"slices"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/gpu"
)

// A bridge has one stream run the calls that were made on another.
type bridge struct{ from, onto *gpu.Stream }

// queue makes a call now, or adds it to the group.
func (g *Group) queue(e *entry) error {
	if g != nil {
		g.entries = append(g.entries, *e)
		return nil
	}
	if inner := e.comm.core.Load(); (e.comm.blocking || !inner.SharesProcess()) && !e.perThread && !e.empty() {
		return e.comm.noted(inner.Do(context.Background(), e.stream, &e.call))
	}
	g = NewGroup()
	g.entries = append(g.entries, *e)
	return g.End()
}

// empty reports whether the entry is a collective without elements, which waits for nobody.
func (e *entry) empty() bool {
	return !e.call.Kind.IsTransfer() && e.call.Dst.Count+e.call.Src.Count == 0
}

// noted passes on a call's result, and reports it if it has failed the communicator.
func (c *comm) noted(err error) error {
	if err != nil && c.ended.Err() == nil && c.core.Load().Err() != nil {
		c.report(err)
	}
	return err
}

// launch puts the group's calls on their streams.
func (g *Group) launch() error {
	if len(g.entries) == 0 {
		return nil
	}
	err := g.bridge()
	for _, b := range g.bridges {
		err = cmp.Or(err, b.onto.After(b.from))
	}
	for round, rounds := 0, g.plan(); round < rounds && err == nil; round++ {
		err = g.launchRound(round)
	}
	for _, b := range g.bridges {
		err = cmp.Or(err, b.from.After(b.onto))
	}
	for i := 0; i < len(g.entries) && err != nil; i++ {
		_ = g.entries[i].comm.noted(err)
	}
	return err
}

// bridge moves a communicator's calls onto one stream, since in NCCL they wait for all the group's
// streams and hold up all of them. That stream is a real one if other threads may queue on it.
func (g *Group) bridge() (err error) {
	g.bridges = g.bridges[:0]
	for i := range g.entries {
		e := &g.entries[i]
		onto := g.entries[slices.IndexFunc(g.entries, func(first entry) bool { return first.comm == e.comm })].stream
		if onto == e.stream && e.perThread {
			if onto, err = e.comm.standIn(); err != nil {
				return err
			}
		}
		if b := (bridge{e.stream, onto}); b.from != b.onto && !slices.Contains(g.bridges, b) {
			g.bridges = append(g.bridges, b)
		}
		e.stream = onto
	}
	return nil
}

func (c *comm) standIn() (_ *gpu.Stream, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ownStream == nil {
		c.ownStream, err = c.device.NewStream()
	}
	return c.ownStream, err
}

// plan deals the calls into rounds and returns how many there are. One is enough unless buffers
// overlap, which NCCL allows, or an empty collective needs its place in the order. Then each
// communicator's collectives take turns, and the transfers, which may depend on each other, come last.
func (g *Group) plan() (rounds int) {
	g.calls = g.calls[:0]
	together := true
	for i := range g.entries {
		g.calls, together = append(g.calls, &g.entries[i].call), together && !g.entries[i].empty()
	}
	if together && call.CheckIndependent(g.calls) == nil {
		return 1
	}
	made := map[*comm]int{}
	g.calls = g.calls[:0]
	for i := range g.entries {
		if e := &g.entries[i]; !e.call.Kind.IsTransfer() {
			e.round = made[e.comm]
			made[e.comm]++
			rounds = max(rounds, made[e.comm])
		}
	}
	for i := range g.entries {
		if e := &g.entries[i]; e.call.Kind.IsTransfer() {
			// PyTorch's pipelines discard messages by receiving them all into one buffer.
			discards := func(k *call.Call) bool { return k.Kind == call.Recv && k.Dst == e.call.Dst }
			if e.round = rounds; !slices.ContainsFunc(g.calls, discards) {
				g.calls = append(g.calls, &e.call)
			}
		}
	}
	if call.CheckIndependent(g.calls) != nil {
		g.entries[0].comm.warnOfOverlap()
	}
	return rounds + 1
}

func (c *comm) warnOfOverlap() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.overlapped {
		c.overlapped = true
		c.cfg.Log.Warn("tutti: a receive writes memory that another transfer of its group uses, so the result is undefined, as it is with NCCL; "+
			"use separate buffers", "rank", c.core.Load().GlobalRank())
	}
}

func (g *Group) launchRound(round int) (err error) {
	defer g.batch.Reset()
	g.batch.AllowOverlap = true
	for i := range g.entries {
		switch e := &g.entries[i]; {
		case e.round != round:
		case e.empty():
			err = cmp.Or(err, e.comm.core.Load().Skip(&e.call))
		default:
			g.batch.Add(e.comm.core.Load(), e.stream, &e.call)
		}
	}
	return cmp.Or(err, g.batch.Run(context.Background()))
}
