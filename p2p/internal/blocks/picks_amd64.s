#include "textflag.h"

// func copyHighestAVX2(dst, src *int32, count int) uint32
TEXT ·copyHighestAVX2(SB), NOSPLIT, $0-28
	MOVQ  dst+0(FP), DI
	MOVQ  src+8(FP), SI
	MOVQ  count+16(FP), CX
	VPXOR Y2, Y2, Y2

loop:
	VMOVDQU (SI), Y0
	VMOVDQU 32(SI), Y1
	VMOVDQU Y0, (DI)
	VMOVDQU Y1, 32(DI)
	VPMAXUD Y0, Y1, Y1
	VPMAXUD Y1, Y2, Y2
	ADDQ    $64, SI
	ADDQ    $64, DI
	SUBQ    $16, CX
	JG      loop

	// Eight maxima become four, two and one.
	VEXTRACTI128 $1, Y2, X0
	VPMAXUD      X0, X2, X2
	VPSHUFD      $0x4e, X2, X0
	VPMAXUD      X0, X2, X2
	VPSHUFD      $0xb1, X2, X0
	VPMAXUD      X0, X2, X2
	VMOVD        X2, AX
	MOVL         AX, ret+24(FP)
	VZEROUPPER
	RET
