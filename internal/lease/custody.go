package lease

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu"
)

// An owner is a graph, which uses its leases' memory again at every launch.
type owner interface {
	// Ended reports whether it can no longer be launched, and returns a stream that is behind its launches, or nil.
	Ended() (last *gpu.Stream, ended bool)
}

func isOpen(o owner) bool {
	_, ended := o.Ended()
	return !ended
}

// A strayCapture is another library's graph that no Claim stands for, so its end is never known.
type strayCapture uint64

func (strayCapture) Ended() (*gpu.Stream, bool) { return nil, false }

// mustOutlive reports whether an owner is known to need its memory still.
func mustOutlive(o owner) bool {
	_, stray := o.(strayCapture)
	return !stray && isOpen(o)
}

// custody is who, besides a lease's holder, may still touch an entry's memory on a GPU.
type custody struct {
	stream     *gpu.Stream   // of its latest lease
	captures   uint32        // that stream's count when the lease came there
	behind     []*gpu.Stream // those whose queued work may use it
	owners     []owner
	reusableIn owner // the graph in whose capture its lease began, if that is its only owner
}

func include[T comparable](list *[]T, value T) {
	if !slices.Contains(*list, value) {
		*list = append(*list, value)
	}
}

// graphOn returns the graph that a stream's work now goes into, or nil.
func (p *Pool) graphOn(stream *gpu.Stream) (owner, error) {
	if stream == nil {
		return nil, nil
	}
	switch capture, graph, err := stream.CaptureNow(); {
	case graph != nil:
		return graph, nil
	case capture == 0:
		return nil, err
	case p.claim != nil:
		return p.claim, nil
	default:
		return strayCapture(capture), nil
	}
}

// canPass reports whether earlier work on a free entry can be put before that of a stream or a graph.
func (c *custody) canPass(stream *gpu.Stream, graph owner) bool {
	_, stray := graph.(strayCapture)
	return !slices.ContainsFunc(c.behind, func(other *gpu.Stream) bool {
		switch {
		case graph != nil:
			return stray || other.Lost()
		case other == stream:
			return false
		case other.Lost():
			return other.Handle() != stream.Handle()
		}
		capture, _, _ := other.CaptureNow()
		return capture != 0
	})
}

// pass does so. A graph may never be launched, so the entry stays behind its streams.
func (c *custody) pass(stream *gpu.Stream, graph owner) error {
	if g, ours := graph.(*gpu.Graph); ours {
		g.Follow(c.behind)
	}
	if graph != nil {
		return nil
	}
	if len(c.behind) == 1 && c.behind[0] == stream {
		return nil
	}
	for _, other := range c.behind {
		if err := stream.Follow(other); err != nil {
			return err
		}
	}
	clear(c.behind)
	c.behind = c.behind[:0]
	return nil
}

// enter notes that a lease is now used on a stream, or on the host if that is nil.
func (c *custody) enter(stream *gpu.Stream, graph owner) {
	if c.stream = stream; stream == nil {
		return
	}
	c.captures = stream.Captures()
	c.use(stream, graph)
}

// use notes work on a stream, or in the graph that the stream is feeding.
func (c *custody) use(stream *gpu.Stream, graph owner) {
	if graph == nil {
		include(&c.behind, stream)
	} else if include(&c.owners, graph); stream != c.stream {
		c.reusableIn = nil // its next lease would not be ordered behind that branch
	}
}

// UsedOn is for the library's own calls, which may use a lease on any stream.
func (e *entry) UsedOn(stream *gpu.Stream) error {
	p := e.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	graph, err := p.graphOn(stream)
	if err == nil {
		err = stream.Remember("a pool")
	}
	if err == nil && e.state == leased {
		e.use(stream, graph)
	}
	return err
}

// handOver puts the work so far on a lease before that of another stream, or of its graph.
func (p *Pool) handOver(op string, e *entry, stream *gpu.Stream, graph owner) error {
	from, err := p.graphOn(e.stream)
	switch {
	case err != nil:
		return err
	case graph != nil && from == graph:
		return cmp.Or(stream.After(e.stream), e.pass(stream, graph))
	case !e.canPass(stream, graph):
		return &fault.ArgumentError{
			Op: op, Problem: "a capture keeps this stream from waiting for the lease's", Remedy: "adopt the lease before the capture begins",
		}
	}
	return e.pass(stream, graph)
}

// leave gives the memory to the graphs that were captured on the lease's stream while it was there.
func (c *custody) leave() {
	if c.stream == nil {
		return
	}
	for _, g := range c.stream.GraphsSince(c.captures) {
		include(&c.owners, owner(g))
	}
	if len(c.owners) != 1 {
		c.reusableIn = nil
	}
}

// reclaim takes back the entries of graphs that have ended. A capture forbids freeing, so there the ordinary
// memory among them stays, and may be lent again.
func (p *Pool) reclaim(capturing bool) (err error) {
	if (capturing || !p.leftovers) && !slices.ContainsFunc(p.owners, func(o owner) bool { return !isOpen(o) }) {
		return nil
	}
	p.owners, p.leftovers = nil, false
	for _, e := range slices.Clone(p.entries) {
		if e.state != idle {
			continue
		}
		e.owners = slices.DeleteFunc(e.owners, func(o owner) bool {
			last, ended := o.Ended()
			if ended && last != nil {
				include(&e.behind, last)
			}
			return ended
		})
		if capturing && e.plain && len(e.owners) == 0 {
			p.leftovers = true
		} else {
			err = cmp.Or(err, p.putBack(e))
		}
	}
	return err
}

// A Claim stands for a graph that another library captures. That library must have let the GPU finish its
// work before the capture, as PyTorch does.
type Claim struct {
	pool *Pool
	last atomic.Pointer[gpu.Stream] // nil until it is closed
}

// Claim comes just before such a capture. The claim owns the leases of now, and those taken in the capture.
func (p *Pool) Claim() (*Claim, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	const op = "Pool.Claim"
	switch {
	case p.closed:
		return nil, p.closedError(op)
	case p.device == nil:
		return nil, &fault.ArgumentError{Op: op, Problem: "the pool is on the host", Remedy: "graphs need a pool on their GPU"}
	case p.claim != nil:
		return nil, &fault.ArgumentError{Op: op, Problem: "another capture is in progress", Remedy: "end that first"}
	}
	if err := p.reclaim(false); err != nil {
		return nil, err
	}
	p.claim = &Claim{pool: p}
	for _, e := range p.entries {
		if e.state == leased {
			e.owners = append(e.owners, p.claim)
		}
	}
	return p.claim, nil
}

// Seal follows the end of the capture.
func (c *Claim) Seal() {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	if c.pool.claim == c {
		c.pool.claim = nil
	}
}

// Close gives the memory back. The graph's last launch must come before the work that is now on the stream.
func (c *Claim) Close(last *gpu.Stream) error {
	if err := last.Remember("Claim.Close"); err != nil || c.last.Load() != nil {
		return err
	}
	c.Seal()
	c.last.Store(last)
	return nil
}

// Ended is for the pool.
func (c *Claim) Ended() (*gpu.Stream, bool) {
	last := c.last.Load()
	return last, last != nil
}
