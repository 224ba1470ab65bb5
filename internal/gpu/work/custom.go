package work

import (
	"fmt"
	"hash/fnv"
	"io"
	"slices"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/fault"
)

// TableWords is the length of the one parameter of an Operation's kernels.
const TableWords = 496

// MaxIsland is the most ranks that one launch can serve, if their buffers fit in its table.
const MaxIsland = 64

// An Operation is a collective that a feature defines by kernels. It is plain data, so the engine
// process needs none of the feature's code.
//
// It never crosses hosts. The ranks of a host whose calls have the same Tag are an island. Each
// kernel is launched once on each GPU of an island, after the kernel before it has ended on all,
// with a row of the grid for each rank. It takes TableWords 64-bit words by value:
//
//   - the number of ranks in the island, and a bit for each that is on this GPU;
//   - Args;
//   - for each rank its call's Scalar, and the address and the bytes of each of its destinations
//     and each of its sources.
//
// Like every kernel here, it must not wait for anything.
type Operation struct {
	PTX        string
	Kernels    []Kernel
	Args       []uint64
	Dsts, Srcs int  // buffers in each rank's call
	Probe      bool // a buffer that a GPU cannot reach has address 0 there, and is no error

	ID, Module uint64 // set by Define; Module stands for the PTX
}

// A Kernel is one launch of an Operation.
type Kernel struct {
	Entry                        string
	Blocks, Threads, SharedBytes uint32 // Blocks for each rank
}

// Define completes the definition of an operation.
func Define(op Operation) *Operation {
	hash, ptx := fnv.New64a(), op.PTX
	_, _ = io.WriteString(hash, ptx)
	op.PTX, op.ID, op.Module = "", 0, hash.Sum64()
	_, _ = fmt.Fprint(hash, op)
	op.PTX, op.ID = ptx, hash.Sum64()%call.Fingerprints
	return &op
}

// Fingerprint is equal on ranks that define the same operation.
func (op *Operation) Fingerprint() uint64 { return op.ID }

// MaxRanks returns the most ranks that an island may have.
func (op *Operation) MaxRanks() int {
	return min((TableWords-2-len(op.Args))/(1+2*(op.Dsts+op.Srcs)), MaxIsland)
}

// runCustom runs the operation that the posts make.
func (e *Executor) runCustom(posts []*Post) error {
	op := posts[0].Operation
	for kernel := range op.Kernels {
		if len(e.others) > 0 {
			if err := e.gather(); err != nil {
				return err
			}
		}
		for i, p := range posts {
			if slices.ContainsFunc(posts[:i], func(q *Post) bool { return q.Tag == p.Tag && q.Place == p.Place }) {
				continue
			}
			l := e.laneAt(p.Place)
			if err := e.fillTable(op, l, posts, p.Tag); err != nil {
				return err
			}
			if err := e.launchCustom(op, kernel, l); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *Executor) fillTable(op *Operation, l *lane, posts []*Post, island int) error {
	e.table = append(append(e.table[:0], 0, 0), op.Args...)
	for _, p := range posts {
		if p.Tag != island {
			continue
		}
		if p.Place == l.Place {
			e.table[1] |= 1 << e.table[0]
		}
		if e.table[0]++; int(e.table[0]) > op.MaxRanks() {
			return &fault.ArgumentError{
				Problem: fmt.Sprintf("the kernel %s takes at most %d ranks", op.Kernels[0].Entry, op.MaxRanks()), Remedy: "split the communicator",
			}
		}
		e.table = append(e.table, p.Scalar)
		for b := range (&task{srcs: p.Dsts, dsts: p.Srcs}).buffers {
			addr, err := op.address(l, b)
			if err != nil {
				return err
			}
			e.table = append(e.table, uint64(addr), b.Bytes)
		}
	}
	e.table = append(e.table, make([]uint64, TableWords-len(e.table))...)
	return nil
}

func (op *Operation) address(l *lane, b *Buffer) (cuda.Ptr, error) {
	switch {
	case b.Bytes > 0 && l.reaches(b):
		return b.address(l.GPU)
	case b.Bytes == 0 || op.Probe:
		return 0, nil
	}
	return 0, &fault.DeviceError{
		Problem: fmt.Sprintf("the kernel %s cannot reach a buffer of rank %d of its communicator", op.Kernels[0].Entry, b.Post.Rank),
		Remedy:  "use memory from cudaMalloc, or virtual memory with POSIX handles, rather than a pool or managed memory",
	}
}

func (e *Executor) launchCustom(op *Operation, kernel int, l *lane) error {
	if err := e.use(l); err != nil {
		return err
	}
	cur := l.GPU.Context.Enter()
	defer cur.Exit()
	functions, err := l.GPU.functions(cur, op)
	if err != nil {
		return err
	}
	k := &op.Kernels[kernel]
	shape := cuda.Launch{Grid: [3]uint32{k.Blocks, uint32(e.table[0]), 1}, Block: k.Threads, SharedBytes: k.SharedBytes}
	return cur.Launch(l.stream, functions[kernel], shape, e.table)
}

func (g *GPU) functions(cur cuda.Current, op *Operation) ([]cuda.Function, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if functions, ok := g.custom[op.ID]; ok {
		return functions, nil
	}
	functions := make([]cuda.Function, len(op.Kernels))
	err := cur.Relaxed(func() (err error) {
		module, ok := g.modules[op.Module]
		if !ok {
			if module, err = cur.LoadModule(op.PTX); err != nil {
				return err
			}
			g.modules[op.Module] = module
		}
		for i, k := range op.Kernels {
			if functions[i], err = cur.Function(module, k.Entry); err != nil {
				return err
			}
		}
		g.custom[op.ID] = functions
		return nil
	})
	return functions, err
}
