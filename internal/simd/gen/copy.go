package main

import (
	"go/types"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const blockBytes = 4 * vectorBytes

// emitCopy emits a copy of at least one block. The first and last blocks are copied wherever they
// lie, and overlap the blocks between them, whose stores fill whole cache lines. A streaming copy
// also prefetches as many bytes from another address.
func emitCopy(f *file, name string, streaming bool) {
	pointer := types.Typ[types.UnsafePointer]
	params := []*types.Var{param("dst", pointer), param("src", pointer), param("nbytes", types.Typ[types.Int])}
	if streaming {
		params = append(params, param("ahead", types.Typ[types.Uintptr]))
	}
	f.begin(name, params...)
	dst, src, last := f.argument("dst"), f.argument("src"), f.argument("nbytes")
	block := func(offset reg.Register, store instruction) { copyBlock(f, dst, src, offset, store) }
	step := func(offset reg.Register) { block(offset, fixed2(f.VMOVDQU)) }
	if streaming {
		ahead := f.argument("ahead")
		step = func(offset reg.Register) {
			prefetchBlock(f, ahead, offset)
			block(offset, fixed2(f.VMOVNTDQ))
		}
	}

	f.SUBQ(operand.U32(blockBytes), last)
	block(nil, fixed2(f.VMOVDQU))
	offset, excess := f.word(operand.U32(blockBytes)), f.word(dst)
	f.ANDQ(operand.U8(lineBytes-1), excess)
	f.SUBQ(excess, offset)
	f.JMP(operand.LabelRef("test"))

	f.Label("loop")
	step(offset)
	f.ADDQ(operand.U32(blockBytes), offset)
	f.Label("test")
	f.CMPQ(offset, last)
	f.JL(operand.LabelRef("loop"))

	block(last, fixed2(f.VMOVDQU))
	if streaming {
		f.SFENCE()
	}
	f.VZEROUPPER()
	f.RET()
}

// emitUnfencedCopy emits a streaming copy of one or more whole blocks to an aligned address, and the
// fence that it leaves to its caller.
func emitUnfencedCopy(f *file) {
	pointer := types.Typ[types.UnsafePointer]
	f.begin("copyUnfencedAVX2", param("dst", pointer), param("src", pointer), param("nbytes", types.Typ[types.Int]),
		param("ahead", types.Typ[types.Uintptr]))
	ahead := f.argument("ahead")
	dst, src, nbytes, offset := f.argument("dst"), f.argument("src"), f.argument("nbytes"), f.word(operand.U32(0))
	f.Label("loop")
	prefetchBlock(f, ahead, offset)
	copyBlock(f, dst, src, offset, fixed2(f.VMOVNTDQ))
	f.ADDQ(operand.U32(blockBytes), offset)
	f.CMPQ(offset, nbytes)
	f.JL(operand.LabelRef("loop"))
	f.VZEROUPPER()
	f.RET()

	f.begin("fenceStores")
	f.SFENCE()
	f.RET()
}

func prefetchBlock(f *file, base, offset reg.Register) {
	for at := 0; at < blockBytes; at += lineBytes {
		f.PREFETCHT1(operand.Mem{Base: base, Index: offset, Scale: 1, Disp: at})
	}
}

func copyBlock(f *file, dst, src, offset reg.Register, store instruction) {
	var loaded []vector
	for at := 0; at < blockBytes; at += vectorBytes {
		loaded = append(loaded, f.inRegister(operand.Mem{Base: src, Index: offset, Scale: 1, Disp: at}))
	}
	for i, v := range loaded {
		store(v, operand.Mem{Base: dst, Index: offset, Scale: 1, Disp: i * vectorBytes})
	}
}
