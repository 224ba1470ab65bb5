package work

import (
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu/kernels"
)

// A task is a kernels.Task before its buffers have addresses. All its buffers are equally long.
type task struct {
	kind       kernels.Kind
	srcs, dsts []Buffer
	reduction  dtype.Reduction
}

// A Plan is independent tasks, in which every input is read once and every output written once.
// It can hold several operations, which then share launches.
type Plan struct {
	tasks   []task
	buffers []Buffer // backs the tasks' lists, as scalars does their reductions'
	scalars []uint64
	posts   []*Post
	custom  []*Post // the posts of custom operations, one operation after another
	ends    []int   // of each of those operations in custom
}

// Reset empties the plan.
func (p *Plan) Reset() {
	clear(p.buffers)
	p.tasks, p.buffers, p.scalars, p.custom, p.ends = p.tasks[:0], p.buffers[:0], p.scalars[:0], p.custom[:0], p.ends[:0]
}

// Add plans a match whose posts agree.
func Add[P Poster](p *Plan, match *Match[P]) {
	p.posts = p.posts[:0]
	for _, poster := range match.Posts {
		p.posts = append(p.posts, poster.Posted())
	}
	p.add(p.posts)
}

func (p *Plan) add(posts []*Post) {
	s := posts[0].Signature
	switch s.Kind {
	case call.Barrier, call.GetSignal, call.Signal:
		return
	case call.Custom:
		p.custom = append(p.custom, posts...)
		p.ends = append(p.ends, len(p.custom))
		return
	}
	nbytes := uint64(s.BlockBytes())
	switch s.Kind {
	case call.Send:
		p.copy(posts[0].Srcs[0], p.one(posts[1].Dsts[0]))
	case call.PutSignal, call.Put, call.Get:
		p.copy(posts[0].Srcs[0], p.one(posts[0].Dsts[0]))
	case call.AllReduce:
		p.reduce(posts, 0, p.dsts(posts, 0, nbytes))
	case call.Reduce:
		p.reduce(posts, 0, p.one(posts[s.Root].Dsts[0]))
	case call.Broadcast:
		p.copy(posts[s.Root].Srcs[0], p.dsts(posts, 0, nbytes))
	default:
		for rank := range posts {
			p.addShare(posts, rank, nbytes)
		}
	}
}

// addShare plans the part of an operation that concerns one rank's block.
func (p *Plan) addShare(posts []*Post, rank int, nbytes uint64) {
	switch mine := posts[rank]; mine.Signature.Kind {
	case call.ReduceScatter:
		p.reduce(posts, rank, p.one(mine.Dsts[0]))
	case call.AllGather:
		p.copy(mine.Srcs[0], p.dsts(posts, rank, nbytes))
	case call.AllGatherV:
		start := len(p.buffers)
		for _, post := range posts {
			p.buffers = append(p.buffers, post.Dsts[rank])
		}
		p.copy(mine.Srcs[0], p.buffers[start:])
	case call.Gather:
		p.copy(mine.Srcs[0], p.one(posts[mine.Signature.Root].Dsts[0].block(rank, nbytes)))
	case call.Scatter:
		p.copy(posts[mine.Signature.Root].Srcs[0].block(rank, nbytes), p.one(mine.Dsts[0]))
	default:
		for _, peer := range posts[:rank+1] {
			p.exchange(mine, peer, nbytes)
		}
	}
}

func (p *Plan) one(b Buffer) []Buffer {
	p.buffers = append(p.buffers, b)
	return p.buffers[len(p.buffers)-1:]
}

func (p *Plan) dsts(posts []*Post, block int, nbytes uint64) []Buffer {
	start := len(p.buffers)
	for _, post := range posts {
		p.buffers = append(p.buffers, post.Dsts[0].block(block, nbytes))
	}
	return p.buffers[start:]
}

// copy leaves out a destination that is the source, as it is in place.
func (p *Plan) copy(src Buffer, dsts []Buffer) {
	kept := dsts[:0]
	for _, dst := range dsts {
		if !dst.is(src) {
			kept = append(kept, dst)
		}
	}
	if src.Bytes > 0 && len(kept) > 0 {
		p.tasks = append(p.tasks, task{kind: kernels.Copy, srcs: p.one(src), dsts: kept})
	}
}

func (p *Plan) reduce(posts []*Post, block int, dsts []Buffer) {
	if dsts[0].Bytes == 0 {
		return
	}
	start, startScalars, s := len(p.buffers), len(p.scalars), posts[0].Signature
	for _, post := range posts {
		p.buffers = append(p.buffers, post.Srcs[0].block(block, dsts[0].Bytes))
		if s.Op == dtype.PreMulSum {
			p.scalars = append(p.scalars, post.Scalar)
		}
	}
	reduction := dtype.Reduction{Type: s.Type, Op: s.Op, Scalars: p.scalars[startScalars:]}
	p.tasks = append(p.tasks, task{kernels.Reduce, p.buffers[start:], dsts, reduction})
}

// exchange plans both directions between two ranks of an all-to-all. If either works in place, the
// two copies depend on each other and become one task.
func (p *Plan) exchange(a, b *Post, nbytes uint64) {
	blockFor := func(list []Buffer, peer *Post) Buffer {
		if a.Signature.Kind == call.AllToAllV {
			return list[peer.Rank]
		}
		return list[0].block(peer.Rank, nbytes)
	}
	fromA, toB, fromB, toA := blockFor(a.Srcs, b), blockFor(b.Dsts, a), blockFor(b.Srcs, a), blockFor(a.Dsts, b)
	switch {
	case a == b:
		p.copy(fromA, p.one(toB))
	case fromA.Bytes > 0 && fromB.Bytes > 0 && (fromA.is(toA) || fromB.is(toB)):
		p.buffers = append(p.buffers, fromA, fromB, toB, toA)
		four := p.buffers[len(p.buffers)-4:]
		p.tasks = append(p.tasks, task{kind: kernels.Exchange, srcs: four[:2], dsts: four[2:]})
	default:
		p.copy(fromA, p.one(toB))
		p.copy(fromB, p.one(toA))
	}
}
