package core

import (
	"context"
	"slices"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/host"
)

// A Group is calls, on any communicators, that start together and advance independently.
// It can be run again and again, one run at a time, and allocates only while it grows.
type Group struct {
	// AllowOverlap admits calls that write what others use, whose results are then undefined.
	AllowOverlap bool

	replays bool // for a graph, which keeps the memory of its leases

	items []*item // those past len are kept for reuse, like parts

	// Worked out from the items when the group first runs.
	prepared bool
	invalid  error
	calls    []*call.Call
	lent     []*item // those with buffers of windows or leases
	parts    []*part
	device   gpu.Batch

	run
}

type item struct {
	comm   *Comm
	stream *gpu.Stream
	call   call.Call
	lists  []call.Buffer // the group's own copy of call.Dsts and call.Srcs
}

// A part is a group's calls on one communicator.
type part struct {
	comm        *Comm
	items       []*item
	collectives []*call.Call // those on the host
	turn        *turn
	transfers   host.Batch
}

// extend lengthens a list by one, reusing the value that was last there.
func extend[T any](list *[]*T) *T {
	n := len(*list)
	*list = slices.Grow(*list, 1)[:n+1]
	if (*list)[n] == nil {
		(*list)[n] = new(T)
	}
	return (*list)[n]
}

// Add appends a copy of k. Like Reset, it first waits for a run in progress.
func (g *Group) Add(c *Comm, stream *gpu.Stream, k *call.Call) {
	g.running.Wait()
	it := extend(&g.items)
	it.comm, it.stream, it.call = c, stream, *k
	if len(k.Dsts)+len(k.Srcs) > 0 {
		it.lists = append(append(it.lists[:0], k.Dsts...), k.Srcs...)
		it.call.Dsts, it.call.Srcs = it.lists[:len(k.Dsts)], it.lists[len(k.Dsts):]
	}
	g.prepared = false
}

// Reset empties the group and lets go of its buffers.
func (g *Group) Reset() {
	g.running.Wait()
	for _, it := range g.items {
		clear(it.lists)
		*it = item{lists: it.lists[:0]}
	}
	g.items = g.items[:0]
	g.unprepare()
}

func (g *Group) unprepare() {
	for _, p := range g.parts {
		p.comm, p.items, p.collectives = nil, p.items[:0], p.collectives[:0]
		p.transfers.Reset()
	}
	g.device.Reset()
	g.calls, g.lent, g.parts, g.prepared, g.invalid = g.calls[:0], g.lent[:0], g.parts[:0], false, nil
}

func (g *Group) prepare() {
	g.unprepare()
	g.prepared = true
	for _, it := range g.items {
		p, k := g.partFor(it.comm), &it.call
		g.calls, p.items = append(g.calls, k), append(p.items, it)
		err := it.check()
		if !g.replays && k.FindLoans() {
			g.lent = append(g.lent, it)
		}
		switch {
		case err != nil:
			if g.invalid == nil {
				g.invalid = err
			}
		case k.Signature.Memory != call.Host:
			g.device.Add(it.comm.gpu, k, it.stream)
		case k.Kind.IsTransfer():
			p.transfers.Add(k)
		default:
			p.collectives = append(p.collectives, k)
		}
	}
	if g.invalid == nil && !g.AllowOverlap {
		g.invalid = call.CheckIndependent(g.calls)
	}
}

func (it *item) check() error {
	k := &it.call
	switch err := k.Check(it.comm.Rank(), it.comm.Size()); {
	case err != nil || it.stream == nil:
		return err
	case k.Kind == call.Barrier:
		k.Signature.Memory = call.GPU
	case k.Signature.Memory == call.Host:
		return k.Refuse("make the call on the communicator itself", "host buffers cannot be ordered on a stream")
	}
	return nil
}

// holdsCaller reports whether a run lasts until the call has finished or, at least, until its peers
// have made theirs.
func (it *item) holdsCaller() bool {
	return it.stream == nil || (it.call.Signature.Memory != call.Captured && (it.comm.sharesProcess || it.call.From != nil))
}

func (g *Group) partFor(c *Comm) *part {
	for _, p := range g.parts {
		if p.comm == c {
			return p
		}
	}
	p := extend(&g.parts)
	p.comm = c
	return p
}

func (g *Group) clone(stream *gpu.Stream) *Group {
	clone := &Group{replays: true}
	for _, it := range g.items {
		clone.Add(it.comm, stream, &it.call)
	}
	return clone
}

// replay runs a group that a graph holds, on the stream that the graph is launched on.
func (g *Group) replay(ctx context.Context, stream *gpu.Stream) error {
	if g.items[0].stream != stream {
		for _, it := range g.items {
			it.stream = stream
		}
		g.prepared = false
	}
	return g.Run(ctx)
}
