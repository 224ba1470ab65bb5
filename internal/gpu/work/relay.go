package work

import (
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu/kernels"
)

// Pinned is host memory that the process has registered with the driver. Every GPU can address it.
type Pinned struct{ Bytes []byte }

// Address returns where a GPU finds the memory.
func (m *Pinned) Address(gpu *GPU) (cuda.Ptr, error) { return hostAddress(gpu, m.Bytes) }

// beside returns a piece of m that is as long as b, and that brings no further GPU into b's task.
func (m *Pinned) beside(b Buffer, at uint64) Buffer {
	return Buffer{Post: b.Post, Memory: m, Offset: at, Bytes: b.Bytes}
}

// Deliver plans a copy from host memory to equally long buffers.
func (p *Plan) Deliver(dsts []Buffer, from *Pinned, at uint64) {
	p.copy(from.beside(dsts[0], at), p.list(dsts))
}

// Fetch plans a copy to host memory.
func (p *Plan) Fetch(to *Pinned, at uint64, src Buffer) { p.copy(src, p.one(to.beside(src, at))) }

// FetchReduced plans the reduction of equally long buffers into host memory.
func (p *Plan) FetchReduced(to *Pinned, at uint64, srcs []Buffer, how dtype.Reduction) {
	p.tasks = append(p.tasks, task{kernels.Reduce, p.list(srcs), p.one(to.beside(srcs[0], at)), how})
}

func (p *Plan) list(buffers []Buffer) []Buffer {
	p.buffers = append(p.buffers, buffers...)
	return p.buffers[len(p.buffers)-len(buffers):]
}
