package tutti_test

import (
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/gpu/work"
	"github.com/tutti/tutti/internal/unwrap"
)

// passOn gives the next rank each rank's byte plus that rank's scalar. Thread i serves rank i.
var passOn = work.Define(work.Operation{Kernels: []work.Kernel{{Entry: "pass_on", Blocks: 1, Threads: 32}}, Dsts: 1, Srcs: 1, PTX: `
.version 7.0
.target sm_75
.address_size 64
.visible .entry pass_on(.param .align 8 .b8 table[3968]) {
	.reg .pred %p; .reg .b32 %thread; .reg .b64 %ranks, %rank, %next, %row, %scalar, %src, %dst, %value;
	mov.u32 %thread, %tid.x; cvt.u64.u32 %rank, %thread; ld.param.u64 %ranks, [table];
	setp.ge.u64 %p, %rank, %ranks; @%p ret;
	add.u64 %next, %rank, 1; rem.u64 %next, %next, %ranks;
	mov.u64 %row, table; mad.lo.u64 %row, %rank, 40, %row; ld.param.u64 %scalar, [%row+16]; ld.param.u64 %src, [%row+40];
	mov.u64 %row, table; mad.lo.u64 %row, %next, 40, %row; ld.param.u64 %dst, [%row+24];
	ld.global.u8 %value, [%src]; add.u64 %value, %value, %scalar; st.global.u8 [%dst], %value;
}`})

func emulatePassOn(table []uint64, memory func(p cuda.Ptr, nbytes uint64, write bool) []byte) {
	for rank := range table[0] {
		from, to := table[2+5*rank:], table[2+5*((rank+1)%table[0]):]
		memory(cuda.Ptr(to[1]), 1, true)[0] = memory(cuda.Ptr(from[3]), 1, false)[0] + byte(from[0])
	}
}

func TestAFeatureCanDefineAGPUOperation(t *testing.T) {
	each(t, gpuWorlds, 3, func(r *rank) {
		s, dst := r.stream(), zeros[uint8](r, 1)
		comm, stream := core.Unwrap(r.On(s))
		run := func(op *work.Operation) error {
			return comm.Do(r.ctx, stream, &call.Call{
				Kind: call.Custom, Operation: op, Scalar: uint64(r.Rank()),
				Dsts: []call.Buffer{unwrap.Buffer(dst)}, Srcs: []call.Buffer{unwrap.Buffer(place(r, uint8(10*r.Rank())))},
			})
		}
		r.ok(run(passOn))
		r.ok(s.Sync(r.ctx))
		holds(r, dst, uint8(11*((r.Rank()+2)%3)))
		r.ok(r.Barrier(r.ctx))

		other := *passOn
		other.Probe = r.Rank() == 2
		equal(r, "Odd", failure[*tutti.MismatchError](r, r.settle(s, run(work.Define(other))), "operation").Odd, []int{2})
	})
}

// settle returns the error of a call on a stream, which may only show when the stream is waited for.
func (r *rank) settle(s *tutti.Stream, err error) error {
	if syncErr := s.Sync(r.ctx); err == nil {
		return syncErr
	}
	return err
}
